"""A hook of MkDocs that fills the pages in `docs/reference` from the code.

A page asks for a part with a comment on a line of its own:

    <!-- commands -->                        every command, with its options
    <!-- models -->                          every built-in model, with its settings
    <!-- fields module:Class prefix. -->     the fields of a pydantic class. The prefix may be left out
"""

import html
import json
import pkgutil
import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from recsys_plugins.cli import commands
from recsys_plugins.cli.app import app
from recsys_plugins.models.registry import BUILT_IN, find_model

_FIELD_HEADINGS = ["Name", "Default", "Meaning"]
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below", "max_length": "length at most"}


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Replace each comment that asks for a part of the reference with that part."""
    parts = {"commands": _commands, "models": _models, "fields": _fields}
    comment = re.compile(rf"^<!-- ({'|'.join(parts)})(.*) -->$", re.MULTILINE)
    return comment.sub(lambda asked: parts[asked[1]](*asked[2].split()), markdown)


def _commands() -> str:
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}")
    group: Any = typer.main.get_command(app)
    sections = []
    for name, command in sorted(group.commands.items()):
        context = typer.Context(command)
        records = filter(None, (option.get_help_record(context) for option in command.params))
        rows = [[_code(usage), _text(meaning)] for usage, meaning in records]
        sections += [f"## recsys {name}", _text(command.help), _table(["Argument or option", "Meaning"], rows)]
    return "\n\n".join(sections)


def _models() -> str:
    sections = []
    for spec in map(find_model, BUILT_IN):
        sections += [f"### {spec.name}", _text(spec.summary)]
        rows = list(_field_rows(spec.schema, f"{spec.name}."))
        sections.append(_table(_FIELD_HEADINGS, rows) if rows else "It has no settings.")
    return "\n\n".join(sections)


def _fields(source: str, prefix: str = "") -> str:
    return _table(_FIELD_HEADINGS, _field_rows(pkgutil.resolve_name(source), prefix))


def _field_rows(schema: type[BaseModel], prefix: str) -> Iterator[list[str]]:
    """Yield a row for each field, followed by the rows of the fields that are nested in it."""
    for name, field in schema.model_fields.items():
        key, parts = prefix + (field.alias or name), list(_type_parts(field.annotation))
        choices = [choice for part in parts if get_origin(part) is Literal for choice in get_args(part)]
        nested = [part for part in parts if isinstance(part, type) and issubclass(part, BaseModel)]
        default = "" if nested or field.is_required() else _value(field.get_default())
        yield [_code(key), default, _meaning(field.description, choices, _field_limits(field))]
        container = {dict: ".NAME.", list: "[]."}.get(get_origin(field.annotation), ".")
        for inner in nested:
            yield from _field_rows(inner, key + container)


def _type_parts(annotation: Any) -> Iterator[Any]:
    """Yield a type and all types inside it, such as the members of a union and the elements of a list."""
    yield annotation
    for argument in get_args(annotation)[: 1 if get_origin(annotation) is Annotated else None]:
        yield from _type_parts(argument)


def _field_limits(field: FieldInfo) -> list[str]:
    bounds = [(words, getattr(rule, key, None)) for rule in field.metadata for key, words in _BOUNDS.items()]
    return [f"{words} {bound:,}" for words, bound in bounds if bound is not None]


def _meaning(description: str | None, choices: Iterable[Any], limits: list[str]) -> str:
    listed = ", ".join(map(_value, choices))
    sentences = [_text(description or ""), f"One of {listed}." if listed else ""]
    return " ".join([*sentences, f"{', '.join(limits).capitalize()}." if limits else ""]).strip()


def _value(value: Any) -> str:
    """Return a value as a user would type it, or nothing if it is empty."""
    value = to_jsonable_python(value)
    if value in (None, "", [], {}):
        return ""
    return _code(value if isinstance(value, str) else json.dumps(value))


def _code(text: str) -> str:
    return f"`{text}`"


def _text(text: str) -> str:
    """Put a description on one line, and keep `<key>` and `|` outside code spans from being read as markup."""
    pieces = " ".join(text.split()).split("`")
    pieces[::2] = [html.escape(piece, quote=False).replace("|", r"\|").replace("*", r"\*") for piece in pieces[::2]]
    return "`".join(pieces)


def _table(headings: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])
