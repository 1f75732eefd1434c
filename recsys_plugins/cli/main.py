"""The entry point. A user's mistake ends in one message and no traceback."""

import atexit
import gc
import pkgutil
import sys
from importlib import import_module
from io import TextIOWrapper

from recsys_plugins.cli import commands
from recsys_plugins.cli.app import app
from recsys_plugins.console import say
from recsys_plugins.errors import UserError

for _module in pkgutil.iter_modules(commands.__path__):
    import_module(f"{commands.__name__}.{_module.name}")


def main(arguments: list[str] | None = None) -> None:
    # Importing torch makes a million lasting objects, which the collector would walk again and again, and at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, TextIOWrapper):  # its encoding may lack a title's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="recsys")
    except (UserError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(1)
