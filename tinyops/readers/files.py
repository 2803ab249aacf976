"""Users' files are opened through these helpers, so that every failure is one line that names the file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from tinyops.errors import InputError, first_line
from tinyops.readers.limits import check_limit

ENCODING = "utf-8-sig"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Check the file's size, and turn any error in the block into an `InputError` that names the file."""
    try:
        check_limit(path, path.stat().st_size, "bytes")
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or first_line(error)}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8.") from error
    except KeyError as error:
        raise InputError(f"Cannot read {path}: it lacks {first_line(error)}. Check that the file is whole.") from error
    except Exception as error:  # each format's library has errors of its own
        raise InputError(f"Cannot read {path}: {first_line(error)}. Check its format, and that it is whole.") from error


def open_zip(path: Path) -> ZipFile:
    """Open a zip file, unless one of its members would unpack to more than the size limit."""
    archive = ZipFile(path)
    check_limit(f"{path}, unpacked,", max((member.file_size for member in archive.infolist()), default=0), "bytes")
    return archive


def read_json(path: Path, **options: Any) -> Any:
    with reading(path):
        return json.loads(path.read_text(ENCODING), **options)


def json_lines(path: Path, **options: Any) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the line number and the object of each line of a JSON Lines file."""
    decode = json.JSONDecoder(**options).decode
    with reading(path), path.open(encoding=ENCODING) as lines:
        for number, line in enumerate(lines, start=1):
            if line.isspace():
                continue
            try:
                record = decode(line)
            except ValueError as error:
                cause = error.msg if isinstance(error, json.JSONDecodeError) else error
                raise InputError(f"{path}, line {number} is not valid JSON: {cause}. Mend or remove it.") from error
            if not isinstance(record, dict):
                raise InputError(f"{path}, line {number} is not a JSON object. Write one object on each line.")
            yield number, record
