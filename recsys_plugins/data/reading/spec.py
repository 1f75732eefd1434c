"""The keys of a dataset YAML, which are also those of `--set dataset.*`."""

from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import pandas as pd
from pydantic import BeforeValidator, Field, PlainValidator, PositiveInt, field_validator

from recsys_plugins.data.features import FeatureColumns, Names
from recsys_plugins.settings import Settings, read_yaml

Source: TypeAlias = str | Path | pd.DataFrame

DEFAULT_ENCODING = "utf-8"
DEFAULT_EVENT_WEIGHTS = {"view": 1.0, "cart": 2.0, "purchase": 3.0, "like": 4.0}
SIDES = ("users", "items")
_TABLE_KEYS = ("interactions", "valid", "test", "candidates")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def _path_or_frame(value: Any) -> Path | pd.DataFrame:
    if isinstance(value, pd.DataFrame):
        return value
    if isinstance(value, str | Path):
        return Path(value).expanduser()
    raise ValueError("must be the path of a file")


def _as_file(value: Any) -> Any:
    return {"file": value} if isinstance(value, Source) else value


TableSource = Annotated[Path | pd.DataFrame, PlainValidator(_path_or_frame)]


class Format(Settings):
    """How a file is written. What is not given is taken from the file, but for the encoding."""

    encoding: str | None = None
    separator: Annotated[str, Field(min_length=1)] | None = None
    quoted: bool = True  # false: a quotation mark is a character like any other
    escape: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    header: bool | None = None
    names: Names = []  # for a file without a header
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None

    @field_validator("separator")
    @classmethod
    def _spelt_out(cls, separator: str | None) -> str | None:
        return separator and _SEPARATOR_NAMES.get(separator, separator)

    @field_validator("encoding")
    @classmethod
    def _known_to_python(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or DEFAULT_ENCODING)
        except LookupError:
            raise ValueError("must be an encoding such as utf-8, cp1252, latin-1 or utf-16") from None
        return encoding


class Columns(Settings):
    """Each is a name, a position from 1, or `none`."""

    user: str | None = None
    item: str | None = None
    rating: str | None = None
    time: str | None = None  # `Date+Time` joins two columns
    event: str | None = None


class SideFile(Format, FeatureColumns):
    file: TableSource | None = None  # by default, the interactions' own table
    id: str | None = None


class Filter(Settings):
    """What a column must hold for its row to be kept."""

    min: float | None = None
    max: float | None = None
    one_of: Names = []
    none_of: Names = []
    not_starting_with: Names = []


class DatasetSpec(Format):
    name: str
    caveat: str = ""
    interactions: TableSource
    valid: TableSource | None = None
    test: TableSource | None = None
    candidates: TableSource | None = None
    columns: Columns = Columns()
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    time_format: str | None = None
    unrated: float | None = None  # the rating that stands for none
    event_weights: dict[str, float] = {}
    filters: dict[str, Filter] = {}
    min_rating: float | None = None
    min_user_interactions: PositiveInt = 1
    min_item_interactions: PositiveInt = 1
    users: Annotated[SideFile | None, BeforeValidator(_as_file)] = None
    items: Annotated[SideFile | None, BeforeValidator(_as_file)] = None


def read_dataset_yaml(path: Path) -> dict[str, Any]:
    """Its keys, with paths that no longer depend on where the YAML lies."""
    name = path.resolve().parent.name if path.stem == "dataset" else path.stem
    values = {"name": name, **read_yaml(path)}
    values |= {side: _as_file(values[side]) for side in SIDES if side in values}
    files = [(values, key) for key in _TABLE_KEYS] + [(values.get(side), "file") for side in SIDES]
    for holder, key in files:
        if isinstance(holder, dict) and isinstance(holder.get(key), str):
            holder[key] = path.parent / Path(holder[key]).expanduser()
    return values
