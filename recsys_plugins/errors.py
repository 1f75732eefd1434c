"""The error for users' mistakes, and functions that word the common ones."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.metadata import requires
from importlib.util import find_spec
from pathlib import Path

from recsys_plugins.urls import hide_passwords

_CHOICES_SHOWN = 40
_PROJECT = Path(__file__).parents[1]


class UserError(Exception):
    """A mistake that the user can fix. The command line prints it without a traceback."""

    def __init__(self, message: str) -> None:
        # Messages repeat what the user typed, which may be a database's URL in any place.
        super().__init__(hide_passwords(message))


class NewerFormatError(UserError):
    """A file that a later release wrote. Unlike a damaged file, it is still of use to someone."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """Return the error for a `name` that is not among the `known` names of a `kind` of thing, such as "model".

    The message suggests the most similar name or, if none is similar, lists the choices.
    """
    by_lower = {choice.lower(): choice for choice in known}
    if nearest := get_close_matches(name.lower(), by_lower, n=1):
        return UserError(f"Unknown {kind} '{name}'. Did you mean '{by_lower[nearest[0]]}'?")
    choices = ", ".join(sorted(by_lower.values())[:_CHOICES_SHOWN]) or "none"
    more = ", ..." if len(by_lower) > _CHOICES_SHOWN else "."
    return UserError(f"Unknown {kind} '{name}'. Choices: {choices}{more}")


def require_recbole() -> None:
    """Raise a UserError with the install command if RecBole is missing."""
    if find_spec("recbole") is None:
        raise UserError(
            "RecBole is missing. From Python 3.12 on, its cap on Ray cannot be met, and Ray is not needed. "
            "Run: pip install --no-deps recbole==1.2.1"
        )


def require_extra(extra: str, *modules: str) -> None:
    """Raise a UserError with the command that installs the optional `extra`, if one of its `modules` is missing."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UserError(f"This needs {', '.join(missing)}. {how_to_install(extra)}")


def how_to_install(extra: str) -> str:
    """Return a sentence with the pip command that installs the optional `extra`."""
    if (_PROJECT / "pyproject.toml").is_file():
        return f"In {_PROJECT}, run: pip install -e '.[{extra}]'"
    # The package came from a wheel or a URL, so pip cannot find it by name. List the packages of the extra instead.
    marked = (line.partition(";") for line in requires("recsys-plugins") or [])
    packages = [f'"{package.strip()}"' for package, _, marker in marked if re.search(f"extra == .{extra}.", marker)]
    return f"Run: pip install {' '.join(packages)}"
