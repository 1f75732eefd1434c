"""The error that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec

_CHOICES_SHOWN = 40


class UserError(Exception):
    """A mistake that the user can mend. The command line prints it without a traceback."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the nearest one or else the choices."""
    by_lower = {choice.lower(): choice for choice in known}
    if nearest := get_close_matches(name.lower(), by_lower, n=1):
        return UserError(f"Unknown {kind} '{name}'. Did you mean '{by_lower[nearest[0]]}'?")
    choices = ", ".join(sorted(by_lower.values())[:_CHOICES_SHOWN]) or "none"
    more = ", ..." if len(by_lower) > _CHOICES_SHOWN else "."
    return UserError(f"Unknown {kind} '{name}'. Choices: {choices}{more}")


def require_recbole() -> None:
    if find_spec("recbole") is None:
        raise UserError(
            "RecBole is missing. From Python 3.12 on, its cap on Ray cannot be met, and Ray is not needed. "
            "Run: pip install --no-deps recbole==1.2.1"
        )


def require_extra(extra: str, *modules: str) -> None:
    """Give the install command if a module of an optional part is missing."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UserError(f"This needs {', '.join(missing)}. In the project's folder, run: pip install -e '.[{extra}]'")
