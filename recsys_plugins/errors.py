"""The error that users are meant to read."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.metadata import requires
from importlib.util import find_spec
from pathlib import Path

_CHOICES_SHOWN = 40
_PROJECT = Path(__file__).parents[1]


class UserError(Exception):
    """A mistake that the user can fix. The command line prints it without a traceback."""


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
        raise UserError(f"This needs {', '.join(missing)}. {_how_to_install(extra)}")


def _how_to_install(extra: str) -> str:
    if (_PROJECT / "pyproject.toml").is_file():
        return f"In {_PROJECT}, run: pip install -e '.[{extra}]'"
    # Installed from a wheel or a URL, which pip cannot find again by name. So name the extra's own packages.
    marked = (line.partition(";") for line in requires("recsys-plugins") or [])
    packages = [f'"{package.strip()}"' for package, _, marker in marked if re.search(f"extra == .{extra}.", marker)]
    return f"Run: pip install {' '.join(packages)}"
