"""The command line. Its modules import workflows inside their commands, so that `--help` is quick."""

import atexit
import gc
import sys
from functools import partial
from importlib import import_module
from typing import Annotated

import typer

from tinyops.cli.accompany import accompany

_COMMANDS = {
    "demo": "demo:demo",
    "eval": "evaluate:evaluate",
    "watch": "watch:watch",
    "compare": "compare:compare",
    "estimate": "estimate:estimate",
    "prompts": "prompts:prompts",
    "gate": "gate:gate",
    "regrade": "regrade:regrade",
    "drift": "drift:drift",
    "report": "report:report",
    "doctor": "doctor:doctor",
    "bank fit": "bank_fit:fit",
    "bank show": "bank_reports:show",
    "bank items": "bank_reports:items",
    "bank export": "export:export",
    "bank list": "bank_versions:list_versions",
    "bank diff": "bank_versions:diff",
    "bank promote": "bank_versions:promote",
    "bank refit": "refit:refit",
    "bank rescore": "bank_versions:rescore",
}
_group = partial(
    typer.Typer, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None, add_completion=False
)

app = _group(help="Benchmark scores for every training checkpoint, from about 100 items each.")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tinyops {version('tinyops')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


bank = _group(help="Fit, inspect and version banks.")
app.add_typer(bank, name="bank")
for name, place in _COMMANDS.items():
    module, _, function = place.partition(":")
    (bank if " " in name else app).command(name.split()[-1])(getattr(import_module(f"tinyops.cli.{module}"), function))
app.command("accompany", hidden=True)(accompany)


def main() -> None:
    """Run the command line."""
    # Imports and large files make millions of lasting objects, which the collector would walk again and again.
    gc.set_threshold(200_000)
    # Triton, which PyTorch's optimisers import, would report the objects that are left as leaks.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())
    app(prog_name="tinyops")
