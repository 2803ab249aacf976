"""This module turns off other libraries' telemetry, and keeps passwords and tokens out of messages.

Addresses are taken apart by patterns, since URL parsers misread a password that holds `/`, `?` or `#`, and leak it.
"""

import os
import re
from urllib.parse import urlsplit

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "VLLM_NO_USAGE_STATS": "1",
    "WANDB_ERROR_REPORTING": "false",
}

HIDDEN = "***"
WEB_SCHEMES = ("http", "https")
_PATH_SCHEMES = (*WEB_SCHEMES, "sqlite", "file", "s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "hf", "zip")
"""In these schemes a path is any name that a user chose. In others, `_SIGNS_OF_A_LOGIN` betray a secret."""
_SIGNS_OF_A_LOGIN = re.compile(r":.*@|[;=]")
_HARMLESS_OPTIONS = re.compile(
    r"(?i)host|port|unix_socket|user|db|dbname|database|schema|service_name|options|target_session_attrs|driver"
    r"|ssl|ssl_?(mode|ca|cert|rootcert|disabled)|ssl_verify_\w+|encrypt|trustservercertificate|trusted_connection"
    r"|charset|client_encoding|application_name|(\w+_)?timeout|keepalives\w*|mode|cache|uri|check_same_thread"
    r"|api-version|download|limit|recursive|expand|revision|version_?id|region"
)
_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]{0,30}"
_WORD = rf"(?:(?!::{_SCHEME}://)\S)*"  # fsspec chains addresses with `::`
_LOGIN = re.compile(r"(?s)(?!\[)[^/:]*:.*@")
_ALONE = re.compile(rf"(?s)({_SCHEME}://)((?:(?!(?:\s|::)\W?{_SCHEME}://).)*)")
_QUOTED = re.compile(
    rf"""(?x)
      ({_SCHEME}://) ((?:[^/:\s]*:(?!\d+\b)[^@\s]*(?<![,.;:)'"])\ [^@\n]*@)? {_WORD})  # a password may hold spaces
    | ({_SCHEME}:/) (?=[^/:\s]*:\S*@) (\S*)                              # a slash is lost, as in a `Path`
    | (?<![^\s'"(=]) () ([\w.@-]+:(?!/)\S*@[\w-]+(?:\.[A-Za-z]|[.\d]*:\d|/)\S*)  # the scheme is left out
    | () (\?[\w.-]+=\S*)                                                 # HTTP clients quote the query alone
    """
)
_NAMED_VERSION = re.compile(r"[\w.-]+:\d+(/[\w.-]+)*/models(/[\w.-]+)+@[\w-]+")
"""This matches `host:5000/models/chat@champion`, the one form in which `:` and then `@` are no login."""


def set_defaults(variables: dict[str, str]) -> None:
    """Set each of these environment variables, unless the user has set it."""
    for name, value in variables.items():
        os.environ.setdefault(name, value)


def without_logins(text: str) -> str:
    """Return an address, or text that quotes addresses, with only those parts of each that are known to be safe.

    They are the scheme, host, port and path, a name without a password (`abfs://container@account`) outside the web,
    and options such as `sslmode`. Two stores may look alike afterwards, so stored names come from `address_key`.
    """
    if text.startswith("/") and "://" not in text:
        return text
    alone = _ALONE.fullmatch(text)
    if alone and "\n" not in text.strip():
        return _shown(alone)
    return _QUOTED.sub(_shown, text)


def address_key(address: str) -> str:
    """Return a name under which to store things about an address, which survives a change of `user:password@`.

    Outboxes and the runs of watched folders are found again by it, so it must not change.
    """
    import xxhash

    login = r"(?<=://)[^/\s:@]*:(?!\d+(?:[/?\s]|$))[^@\s]*@(?:[^/?\s]*@)?|(?:(?<=http://)|(?<=https://))[^/\s]*@"
    token = r"(?i)([?&][\w-]*(?:password|token|key|secret|sig|signature)=)[^&\s]+"
    return xxhash.xxh3_64_hexdigest(re.sub(token, r"\1***", re.sub(login, "", address)).encode())


def _shown(found: re.Match[str]) -> str:
    """Return the parts of one matched address that are safe to show."""
    start, rest = (part for part in found.groups() if part is not None)
    rest, closing = (body := rest.rstrip("'\"`)>,.:;")), rest.removeprefix(body)
    scheme = start.rstrip(":/").lower()
    # Parsers end a login at the first `/`, `?` or `#`, which a password may hold. So it goes first, up to the last `@`.
    if (login := _LOGIN.match(rest)) and not (scheme in WEB_SCHEMES and _NAMED_VERSION.fullmatch(rest)):
        if re.search(r"\?[^=]*=", login[0]):  # then what follows the `@` may be the end of an option's value
            return start + HIDDEN + closing
        rest = rest[login.end() :]
    place, mark, options = [*re.split("([?#])" if scheme in WEB_SCHEMES else r"(\?)", rest, maxsplit=1), "", ""][:3]
    if scheme in WEB_SCHEMES:
        place = re.sub(r"^[^/]*@", "", place) if "@" not in options or "/" in place else HIDDEN
    if scheme not in _PATH_SCHEMES and _SIGNS_OF_A_LOGIN.search(place):
        return start + HIDDEN + closing
    if not _names_a_host(place) and not scheme.startswith("databricks"):  # whose `scope:prefix` only names a secret
        return start + HIDDEN + closing
    return start + place + mark + _shown_options(options) + closing


def _names_a_host(place: str) -> bool:
    """Say whether an address starts with a well-formed host and port, and not with a login that was cut short."""
    try:
        parts = urlsplit(f"//{re.split('[ ,]', place)[0]}")
        _ = parts.port
    except ValueError:
        return False
    return "=" not in parts.netloc


def _shown_options(options: str) -> str:
    """Return a query string in which only the values of harmless options are left visible."""
    shown: list[str] = []
    for option in re.findall(r"(?s)(?:^|[&;#])[^&;#]*", options) if options else ():
        name, _, value = option.partition("=")
        if value and _HARMLESS_OPTIONS.fullmatch(name.lstrip("&;#")) and not re.search(r"(?i)pass|pwd|\?|:.*@", value):
            shown.append(option)
        elif not any(one.endswith(HIDDEN) for one in shown):  # later ones may be the rest of the same secret
            is_named = re.fullmatch(r"[&;#]?[\w.-]+", name) and value.strip("=")
            shown.append(f"{name}={HIDDEN}" if is_named else option[:1] * bool(shown) + HIDDEN)
    return "".join(shown)
