"""A column of dates is read in whichever spelling it has, and refused if day and month cannot be told apart."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta

from dateutil import parser

from tinyops.errors import InputError
from tinyops.readers.cells import as_number

_YEAR_LAST = re.compile(r"(\d{1,2})([/.-]) ?(\d{1,2})[/.-] ?(\d{4}|\d{2})\b")
_SPREADSHEET_EPOCH = date(1899, 12, 30)


def as_dates(texts: Sequence[str], places: Sequence[str]) -> list[str | None]:
    """Return each text as `YYYY-MM-DD`, or None if it is empty. `places` say where the texts stand, for errors."""
    first_places = dict(reversed(list(zip(texts, places, strict=True))))
    day_first = _is_day_first(first_places)
    dates = {}
    for text, place in first_places.items():
        try:
            missing = math.isnan(as_number(text))
            dates[text] = None if missing else _parse(text, day_first).isoformat()
        except (ValueError, OverflowError) as error:
            raise InputError(f"{place}: {text!r} is not a date. Write it as YYYY-MM-DD.") from error
    return [dates[text] for text in texts]


def _is_day_first(places: dict[str, str]) -> bool:
    """Return whether days precede months. One date such as 25/01/2024 settles it, and so do dots as separators."""
    matches = [match for text in places if (match := _YEAR_LAST.match(text))]
    day_first = any(int(match[1]) > 12 or match[2] == "." for match in matches)
    month_first = any(int(match[3]) > 12 for match in matches)
    unsettled = [match.string for match in matches if int(match[1]) != int(match[3])]
    if unsettled and day_first == month_first:
        raise InputError(
            f"{places[unsettled[-1]]}: the dates, such as {unsettled[-1]!r}, do not show whether the day or the month "
            "comes first. Write them as YYYY-MM-DD."
        )
    return day_first


def _parse(text: str, day_first: bool) -> date:
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):
        return _SPREADSHEET_EPOCH + timedelta(days=int(text[:5]))
    if re.fullmatch(r"\d{10}(\d{3}|\.\d+)?", text):  # seconds since 1970, or pandas' milliseconds
        return datetime.fromtimestamp(int(text[:10]), UTC).date()
    day_first = day_first and bool(_YEAR_LAST.match(text))
    found = parser.parse(text, default=datetime(1, 1, 1), dayfirst=day_first, ignoretz=True)
    if found.year == 1:
        raise ValueError("no year")
    return found.date()
