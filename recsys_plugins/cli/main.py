"""The entry point. A user's mistake ends in one message and no traceback."""

import atexit
import gc
import pkgutil
import sys
from importlib import import_module
from io import TextIOWrapper

from recsys_plugins.cli import commands
from recsys_plugins.cli.app import app
from recsys_plugins.console import logger
from recsys_plugins.errors import UserError


def _load_commands(wanted: str) -> None:
    """A command that has a module of its name needs no other. So a server imports nothing of tuning or reading."""
    modules = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for module in [wanted] if wanted in modules else modules:
        import_module(f"{commands.__name__}.{module}")


@app.callback()
def _recsys() -> None:
    # Without a callback, typer would take a lone command for the whole program.
    pass


def main(arguments: list[str] | None = None) -> None:
    # Importing torch makes a million lasting objects, which the collector would walk again and again, and at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, TextIOWrapper):  # its encoding may lack a title's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    _load_commands(next(iter(sys.argv[1:] if arguments is None else arguments), ""))
    try:
        app(arguments, prog_name="recsys")
    except (UserError, OSError) as error:
        logger.error(f"Error: {error}")
        sys.exit(1)
