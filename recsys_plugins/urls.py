"""Recognise URLs, and take passwords out of them before they are shown or saved."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

# A parameter of a URL is secret if its name contains one of these. The last three hold whole connection strings.
_SECRET_NAME = r"pass(?!file)|pwd|secret|token|credential|(?:api|private)_?key|odbc_connect|conninfo|dsn"
# One slash is enough, because `Path` turns the two of a URL into one.
_UP_TO_PASSWORD = r"(:/{1,2}[^:/\s]{0,200}):"
_PASSWORD_IN_TEXT = re.compile(_UP_TO_PASSWORD + r"\S{0,4000}@")
_PARAMETER_IN_TEXT = re.compile(rf"(?i)([?&]\w{{0,30}}(?:{_SECRET_NAME})\w{{0,30}}|\bpassword|\bpwd)=[^&\s]+")


def is_url(value: object) -> bool:
    """Return whether `value` is text that starts like `postgresql://`."""
    return isinstance(value, str) and re.match(r"\s*[A-Za-z][\w+]+://", value) is not None


def is_secret(parameter: str) -> bool:
    """Return whether the parameter of a URL with this name may hold a password."""
    return re.search(_SECRET_NAME, unquote(parameter), re.IGNORECASE) is not None


def without_passwords(value: Any) -> Any:
    """Return a URL without its password and its secret parameters, or a copy of nested settings with such URLs.

    The URL still works for a driver that finds the password elsewhere, as in `PGPASSWORD`.
    """
    if isinstance(value, Mapping):
        return {key: without_passwords(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [without_passwords(inner) for inner in value]
    if not is_url(value):
        return value
    # The parameters are handled first, since an @ in one of them would be taken for the end of a password.
    if query := re.search(r"\?([\w%.-]+=.*)", value, re.DOTALL):
        kept = [part for part in query[1].split("&") if "=" in part and not is_secret(part.partition("=")[0])]
        value = value[: query.start()] + ("?" + "&".join(kept) if kept else "")
    return re.sub(r"(?s)^([^/]*//[^:/]*):.*@", r"\1@", value)


def hide_passwords(text: str) -> str:
    """Replace the passwords of any URLs in a message with `***`."""
    return _PASSWORD_IN_TEXT.sub(r"\1:***@", _PARAMETER_IN_TEXT.sub(r"\1=***", text))
