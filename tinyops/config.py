"""Configuration is read from YAML files here, and checked by pydantic models whose errors become one line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError
from ruamel.yaml import YAML, SafeConstructor, ScalarNode, VersionedResolver
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner

from tinyops.errors import InputError
from tinyops.privacy import WEB_SCHEMES, without_logins

MAX_YAML_BYTES = 4 * 2**20
_LONGEST_INDENT = 200
_STAYS_TEXT = re.compile(r"[-+]?0(\d+|[box]\w+)|\d{4}-.*|.*_.*|=|[-+]?\.(Inf|INF|nan|NaN|NAN)")
"""The library would convert these, though they are more likely ids or answers: `007`, `0x1F`, dates, `1_2`."""


class Frozen(BaseModel):
    """This is the base of all configuration models: they are immutable, and a misspelt key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid")


def _check_login(address: str) -> str:
    """Refuse a password that a client would partly take for the host, and so send elsewhere or quote in errors."""
    if address.partition("://")[0].lower() in WEB_SCHEMES:
        try:
            given, shown = urlsplit(address), urlsplit(without_logins(address))
            is_clear = (given.hostname, given.port) == (shown.hostname, shown.port)
        except ValueError:  # its text quotes the password
            is_clear = False
    else:  # SQLAlchemy ends a password at its first `@`
        is_clear = not re.match(r"[^/]*://[^/:]*:[^@]*@[^?]*@", address)
    if not is_clear:
        raise ValueError(
            "its host and port are unclear. In a password, write @ as %40, / as %2F, ? as %3F and # as %23"
        )
    return address


Address = Annotated[str, AfterValidator(_check_login)]


class _Resolver(VersionedResolver):
    processing_version = (1, 2)  # even under a `%YAML 1.1` line, by which `no` would be false

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        is_text = kind is ScalarNode and _STAYS_TEXT.fullmatch(value)
        return self.DEFAULT_SCALAR_TAG if is_text else super().resolve(kind, value, implicit)


class _Scanner(Scanner):
    def scan_block_scalar_indentation(self) -> Any:
        # The library wrongly refuses a `|` text that opens with a line of a few spaces.
        if not (blank := re.match(r" +(?=\r?\n)", self.reader.prefix(_LONGEST_INDENT))):
            return super().scan_block_scalar_indentation()
        self.reader.forward(blank.end())
        first, (breaks, *rest) = self.scan_line_break(), self.scan_block_scalar_indentation()
        return [first, *breaks], *rest


class _Constructor(SafeConstructor):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        # The library's own check quotes the values, which may be secrets, and is skipped beside a `<<` key.
        first: dict[str, ScalarNode] = {}
        for key, _ in node.value:
            if isinstance(key, ScalarNode) and first.setdefault(key.value, key) is not key:
                raise MarkedYAMLError(problem=f"{key.value!r} is set twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    """Read a YAML 1.2 file, in which `no`, `007`, `12:30` and dates stay text, and a repeated key is an error."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner, yaml.Resolver, yaml.Constructor, yaml.allow_duplicate_keys = _Scanner, _Resolver, _Constructor, True
    try:
        if (size := path.stat().st_size) > MAX_YAML_BYTES:
            raise InputError(f"{path} has {size:,} bytes, and the limit is {MAX_YAML_BYTES:,}. Check the path.")
        content = yaml.load(path)
        if _expanded_size(content, {}) > MAX_YAML_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_YAML_BYTES:,} bytes with its aliases. Use fewer.")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except ReaderError as error:
        raise InputError(f"Cannot read {path}: it is not plain UTF-8 text. Save it as UTF-8.") from error
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{path}, line {line} is not valid YAML: {without_logins(str(error.problem))}. "
            "Indent with spaces, and quote text that holds `: ` or starts with `{`."
        ) from None  # the parser's own error quotes the line, which may hold a password
    except AssertionError as error:
        raise InputError(f"{path} names an unknown version of YAML. Remove its `%YAML` line.") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply, or holds itself. Flatten it.") from error
    return content


def _expanded_size(value: Any, known: dict[int, int]) -> int:
    """Return about how many characters a value has with its aliases written out. `known` caches sizes by id."""
    if not isinstance(value, list | dict):
        return len(str(value)) or 1
    if id(value) not in known:
        parts = value.values() if isinstance(value, dict) else value
        known[id(value)] = 1 + sum(_expanded_size(part, known) for part in parts)
    return known[id(value)]


@contextmanager
def validating(source: object) -> Iterator[None]:
    """Turn a pydantic validation error in the block into a one-line `InputError` that names `source`."""
    try:
        yield
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc'])) or 'top level'}: {fault['msg']}" for fault in error.errors())
        raise InputError(f"{source}: {'; '.join(map(without_logins, faults))}.") from None
