"""recsys models"""

import json
from typing import Annotated, Any

import typer

from recsys_plugins.cli.app import JsonOption, app
from recsys_plugins.cli.output import print_json, print_line, print_table
from recsys_plugins.console import say
from recsys_plugins.errors import UserError
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.settings import Range

_ABILITIES = [name for name in Capabilities.model_fields if name != "anyone"]


@app.command()
def models(
    model: Annotated[str | None, typer.Argument(help="A name or path/to/file.py:Class, to see its settings.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the models and what each can do, or one model's settings."""
    from recsys_plugins.models.registry import find_model, model_names, outline  # imports torch

    entries = []
    for name in [model] if model else model_names():
        try:
            entries.append(outline(name))
        except UserError as error:
            if model:
                raise
            say(str(error))
    if model:
        spec = find_model(model)
        entries[0] |= {
            "settings": spec.settings({}).model_dump(mode="json", by_alias=True),
            "search_space": {k: v.model_dump() if isinstance(v, Range) else v for k, v in spec.search_space.items()},
        }
    if as_json:
        print_json({"models": entries})
    else:
        _print_models(entries)


def _print_models(entries: list[dict[str, Any]]) -> None:
    plain = [e["model"] for e in entries if not e["summary"] and len(entries) > 1]
    print_table(
        "What each model can do, where the data allows it",
        ["Model", "Summary", *(name.replace("_", " ").capitalize() for name in _ABILITIES)],
        [
            [entry["model"], entry["summary"], *("yes" * entry["capabilities"][name] for name in _ABILITIES)]
            for entry in entries
            if entry["model"] not in plain
        ],
        left=2,
    )
    if plain:
        print_line("")
        print_line(f"More of RecBole's, which score the users they were trained on: {', '.join(plain)}.")
    for entry in entries:
        if "settings" in entry:
            space = entry["search_space"]
            rows = [[key, _as_typed(value), _searched(space.get(key))] for key, value in entry["settings"].items()]
            print_table(f"Settings, for --set {entry['model']}.KEY=VALUE", ["Key", "Value", "Tuned over"], rows, left=3)


def _as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _searched(choices: dict[str, Any] | list[Any] | None) -> str:
    if isinstance(choices, dict):
        return f"{choices['low']} to {choices['high']}{', log scale' * choices['log']}"
    return ", ".join(map(_as_typed, choices or []))
