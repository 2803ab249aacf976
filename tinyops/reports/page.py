"""Self-contained HTML pages are rendered from the package's own templates in `pages/`."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tinyops.progress import printable


def _as_text(value: Any) -> Any:
    """Make control characters visible. HTML escaping keeps them, and some would reorder the text around them."""
    return printable(value.expandtabs(4)) if isinstance(value, str) and not isinstance(value, Markup) else value


_PAGES = Environment(
    loader=PackageLoader("tinyops.reports", "pages"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_as_text,
    trim_blocks=True,
    lstrip_blocks=True,
)
_PAGES.filters["points"] = lambda share, sign="": f"{100 * share:{sign}.1f}".replace("-", "−")
_PAGES.filters["grouped"] = "{:,}".format


def render(template: str, **content: Any) -> str:
    """Return the HTML of the named template, filled with `content`."""
    return _PAGES.get_template(template).render(content)
