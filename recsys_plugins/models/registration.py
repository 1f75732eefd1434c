"""Make plugins available by name in stock RecBole."""

from collections.abc import Callable, Iterator
from typing import Any

from recsys_plugins.bridge.stock_runs.hosting import host_plugins
from recsys_plugins.bridge.stock_runs.startup import fix_stock_recbole
from recsys_plugins.models.base import Plugin
from recsys_plugins.models.registry import find_model, plugin_names

_REGISTERED: dict[str, type[Any]] = {}


def register(*models: str | type[Any]) -> None:
    """Make stock RecBole run on current libraries, and find plugins by name. Call it before using RecBole.

    It finds our plugins, those that installed packages offer, and any subclass of `Plugin` that has been defined.

    Args:
        models: More models, as classes or as `path/to/file.py:Class`.
    """
    fix_stock_recbole()
    host_plugins(_find, replaced=("Pop", "Random"))
    for model in models:
        model_class = find_model(model).model_class if isinstance(model, str) else model
        _REGISTERED[model_class.__name__.lower()] = model_class


def _find(name: str) -> Callable[[], type[Any]] | None:
    """Return a function that loads the plugin with this lower-case name, or None if there is no such plugin."""
    if name in _REGISTERED:
        return lambda: _REGISTERED[name]
    if name in map(str.lower, plugin_names()):
        return lambda: find_model(name).model_class
    defined = [model for model in _subclasses(Plugin) if model.__name__.lower() == name]
    return (lambda: defined[-1]) if defined else None


def _subclasses(base: type[Any]) -> Iterator[type[Any]]:
    for model in base.__subclasses__():
        yield model
        yield from _subclasses(model)
