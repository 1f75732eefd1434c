"""The entry point of the `recsys` command."""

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
from recsys_plugins.inputs import recording_inputs


def _load_commands(wanted: str) -> None:
    """Import the module that is named after the wanted command or, if there is none, all modules of commands.

    In this way `recsys serve` imports none of the code for training and reading files, which a slim install lacks.
    """
    modules = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for module in [wanted] if wanted in modules else modules:
        import_module(f"{commands.__name__}.{module}")


def main(arguments: list[str] | None = None) -> None:
    """Run a command, by default the one in `sys.argv`. A user's mistake ends in one message and exit status 1."""
    # Importing torch creates about a million long-lived objects. These two lines keep the garbage collector from
    # inspecting them all, again and again during the command and once more at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, TextIOWrapper):  # Escape characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    _load_commands(next(iter(sys.argv[1:] if arguments is None else arguments), ""))
    try:
        with recording_inputs():
            app(arguments, prog_name="recsys")
    except (UserError, OSError) as error:
        logger.error(f"Error: {error}")
        sys.exit(1)
