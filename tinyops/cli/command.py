"""Every command gets settings, `--json` and one-line errors from here, and can run as a Ray job."""

import functools
import inspect
import logging
import os
import signal
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any

import typer

from tinyops.cli.options import BANK, COMMON, TASK
from tinyops.cli.output import Output, print_output
from tinyops.errors import TinyopsError
from tinyops.privacy import set_defaults

_LIBRARY_MANNERS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # its default waits four minutes for a server that is down
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it prints a stack trace on a plain SIGTERM
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


def command(
    *flags: Mapping[str, Any], bank: Collection[str] = ()
) -> Callable[[Callable[..., Output]], Callable[..., None]]:
    """Make a command of a function that takes `services` first.

    Args:
        flags: The settings that the command offers as options.
        bank: The options of `options.BANK` that it offers. The function gets them as `choice`, after `services`.
    """
    setting_flags = functools.reduce(lambda some, more: {**some, **more}, flags, COMMON)

    def decorate(work: Callable[..., Output]) -> Callable[..., None]:
        def run(context: typer.Context, as_json: bool, **arguments: Any) -> None:
            from tinyops.progress import log
            from tinyops.settings import load_settings
            from tinyops.workflows.services import Services

            _behave_as_a_program()
            try:
                settings = load_settings(**{name: arguments.pop(name) for name in setting_flags})
                if "ray_address" in setting_flags and settings.submits_jobs:
                    from tinyops.cli.job import run_as_job

                    raise typer.Exit(run_as_job(context, arguments | {"as_json": as_json}, settings))
                choice = [_bank_options({name: arguments.pop(name) for name in bank})] if bank else []
                with Services(settings) as services:
                    output = work(services, *choice, **arguments)
            except TinyopsError as error:
                log.error("%s", error)
                raise typer.Exit(1) from None
            print_output(output, as_json)
            raise typer.Exit(output.status)

        keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
        json_flag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
        parameters = [
            *list(inspect.signature(work, annotation_format=Format.FORWARDREF).parameters.values())[2 if bank else 1 :],
            *(keyword(name, annotation=BANK[name], default=None) for name in bank),
            *(keyword(name, annotation=kind, default=None) for name, kind in setting_flags.items()),
            keyword("as_json", annotation=json_flag, default=False),
            keyword("context", annotation=typer.Context),
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        run.__doc__ = work.__doc__
        return run

    return decorate


def _bank_options(given: Mapping[str, Any]) -> Any:
    from tinyops.tasks.choice import TaskChoice
    from tinyops.workflows.banks.prepare import BankOptions

    given = {name: value for name, value in given.items() if value is not None}
    task = TaskChoice.of(**{name: given.pop(name) for name in TASK if name in given})
    return BankOptions(**given, task=task)


class _Lines(logging.Handler):
    """A log handler that prints each message as one plain line."""

    def emit(self, record: logging.LogRecord) -> None:
        from tinyops.progress import console, printable

        label, style = {logging.ERROR: ("Error: ", "red"), logging.WARNING: ("Warning: ", "yellow")}.get(
            record.levelno, ("", None)
        )
        console.print(label + printable(record.getMessage()), style=style, soft_wrap=True)


def _behave_as_a_program() -> None:
    """Take over logging and signals, which a library must not do to its caller's process."""
    set_defaults(_LIBRARY_MANNERS)
    logger = logging.getLogger("tinyops")
    logger.handlers, logger.propagate = [_Lines()], False
    logger.setLevel(os.getenv("TINYOPS_LOG_LEVEL", "INFO"))
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # its notes on retries hold whole addresses
    signal.signal(signal.SIGTERM, signal.default_int_handler)
