"""The command `recsys models`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recsys_plugins.cli.app import JsonOption, app
from recsys_plugins.cli.output import print_json, print_table
from recsys_plugins.console import logger
from recsys_plugins.errors import UserError
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.models.settings import Range

if TYPE_CHECKING:
    from recsys_plugins.models.registry import ModelSpec

_SHOWN_CAPABILITIES = [
    name for name in Capabilities.model_fields if name not in ("anyone", "random_order", "popularity")
]


@app.command()
def models(
    model: Annotated[str | None, typer.Argument(help="A name or path/to/file.py:Class, to see its settings.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the models and what each can do, or one model's settings."""
    from recsys_plugins.models.registry import find_model, model_names  # imports torch

    specs = [find_model(model)] if model else []
    for name in [] if model else model_names():
        try:
            specs.append(find_model(name))
        except UserError as error:
            logger.info(str(error))
    entries = [_overview(spec) | (_settings_entry(spec) if model else {}) for spec in specs]
    if as_json:
        print_json({"models": entries})
        return
    print_table(
        "What each model can do, where the data allows it",
        ["Model", "What it is", *(name.replace("_", " ").capitalize() for name in _SHOWN_CAPABILITIES)],
        [[e["model"], e["summary"], *("yes" if able else "" for able in e["capabilities"].values())] for e in entries],
        left=2,
    )
    if model:
        (entry,) = entries
        spaces, descriptions = entry["search_space"], entry["descriptions"]
        rows = [
            [key, _setting_text(value), _search_space_text(spaces.get(key)), descriptions.get(key)]
            for key, value in entry["settings"].items()
        ]
        header = ["Key", "Value", "Tuned over", "Meaning"]
        print_table(f"Settings, for --set {entry['model']}.KEY=VALUE", header, rows, left=4)


def _overview(spec: "ModelSpec") -> dict[str, Any]:
    """Return a model's name, summary and capabilities, as `--json` prints them."""
    capabilities = spec.capabilities.model_dump(include=set(_SHOWN_CAPABILITIES))
    return {"model": spec.name, "summary": spec.summary, "capabilities": capabilities}


def _settings_entry(spec: "ModelSpec") -> dict[str, Any]:
    """Return the descriptions, current values and search space of a model's settings, as `--json` prints them."""
    if file := spec.settings_file():
        logger.info(f"Read {spec.name}'s settings from {file}.")
    return {
        "descriptions": {field.alias or key: field.description for key, field in spec.schema.model_fields.items()},
        "settings": spec.settings({}).model_dump(mode="json", by_alias=True),
        "search_space": {key: v.model_dump() if isinstance(v, Range) else v for key, v in spec.search_space.items()},
    }


def _setting_text(value: Any) -> str:
    """Return a value as one would type it after `--set KEY=`."""
    return value if isinstance(value, str) else json.dumps(value)


def _search_space_text(choices: dict[str, Any] | list[Any] | None) -> str:
    """Describe the range or the choices over which a setting is tuned. The text is empty if it is not tuned."""
    if isinstance(choices, dict):
        return f"{choices['low']} to {choices['high']}{', log scale' if choices['log'] else ''}"
    return ", ".join(map(_setting_text, choices or []))
