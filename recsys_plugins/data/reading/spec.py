"""The keys of a dataset YAML, which are also those of `--set dataset.*`."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from math import isfinite
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias
from zoneinfo import ZoneInfo

import pandas as pd
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, PositiveInt, model_validator

from recsys_plugins.console import logger
from recsys_plugins.data.database import Database, as_database
from recsys_plugins.data.features import FeatureColumns, Names
from recsys_plugins.data.reading.intervals import Intervals
from recsys_plugins.settings import Settings, read_yaml

DatasetSource: TypeAlias = str | Path | pd.DataFrame
TableInput: TypeAlias = Path | pd.DataFrame | Database

DEFAULT_ENCODING = "utf-8"
ID_COLUMNS = {"user": "user_id", "item": "item_id"}
SIDES = ("users", "items")
_TABLE_KEYS = ("interactions", "valid", "test", "candidates")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def _path_or_frame(value: Any) -> TableInput:
    if isinstance(value, pd.DataFrame):
        return value
    if database := as_database(value):
        return database
    if isinstance(value, str | Path):
        return Path(value).expanduser()
    raise ValueError("must be the path of a file")


def _as_file(value: Any) -> Any:
    """Expand the short form `items: FILE` to `items: {file: FILE}`."""
    return {"file": value} if isinstance(value, DatasetSource) else value


def _number_or_date(value: Any) -> float | date:
    """Parse the bound of a filter. A date with a time zone is converted to UTC, as the times in a table are."""
    for parse in (float, date.fromisoformat, datetime.fromisoformat):
        with suppress(ValueError):
            bound = parse(str(value))
            if isinstance(bound, datetime) and bound.tzinfo:
                return bound.astimezone(UTC).replace(tzinfo=None)
            if isinstance(bound, date) or isfinite(bound):
                return bound
    raise ValueError("must be a number, or a date such as 2011-11-01 or 2011-11-01T08:30")


def _duration(value: Any) -> timedelta | float:
    """Parse a length of time such as `30m`. A plain number is kept, for data whose times are not dates."""
    with suppress(ValueError, OverflowError):
        text = str(value).strip().lower()
        if text[-1:].isdigit() and ":" not in text:
            if float(text) > 0:
                return float(text)
        elif (duration := pd.Timedelta(re.sub(r"d$", "D", text))) > timedelta(0):
            return duration
    raise ValueError("must be a length of time, such as 30m, 90s or 2h")


def _known_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding or DEFAULT_ENCODING)
    except LookupError:
        raise ValueError("must be an encoding such as utf-8, cp1252, latin-1 or utf-16") from None
    return encoding


def _known_zone(zone: str) -> str:
    try:
        ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise ValueError("must be the name of a time zone, such as Europe/Berlin, America/New_York or UTC") from None
    return zone


TimeZone = Annotated[str, AfterValidator(_known_zone)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]
Separator = Annotated[str, Field(pattern="^.+$"), AfterValidator(lambda name: _SEPARATOR_NAMES.get(name, name))]
TableSource = Annotated[TableInput, PlainValidator(_path_or_frame)]
TableSources = Annotated[
    list[TableSource],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
    Field(min_length=1),
]
Duration = Annotated[timedelta | float, PlainValidator(_duration)]
Bound = Annotated[float | date, PlainValidator(_number_or_date)]


class FileFormat(Settings):
    """How a file is written. A setting that is left out is detected from the file, except for the encoding."""

    encoding: Encoding | None = Field(
        None, description="The text encoding if it is not UTF-8, such as `cp1252`, `latin-1` or `utf-16`."
    )
    separator: Separator | None = Field(None, description="The text between values, or `tab` or `space`.")
    quoted: bool = Field(True, description="If false, a quotation mark is a character like any other.")
    escape: str | None = Field(
        None,
        min_length=1,
        max_length=1,
        description="The character that stands before a quote inside a quoted value, such as a backslash.",
    )
    header: bool | None = Field(None, description="Whether the first row holds the names of the columns.")
    names: Names = Field([], description="Names for the columns of a file without a header.")
    sheet: str | None = Field(None, description="The sheet to read, if several hold tables.")
    table: str | None = Field(None, description="The table or view to read from a database.")
    query: str | None = Field(None, description="A SELECT statement to read from a database, in place of a table.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark, where 1,234 could be either.")


class ColumnRoles(Settings):
    """The column of each role, given as its name, as its position counted from 1, or as `none` for no column."""

    user: str | None = Field(None, description="The user's id.")
    item: str | None = Field(None, description="The item's id.")
    rating: str | None = Field(None, description="A rating, or a count such as `plays` that serves as the weight.")
    time: str | None = Field(
        None,
        description="When the event happened. `Day+Hour` joins two columns. Pairs such as `Date` and `Time` are "
        "joined by default.",
    )
    event: str | None = Field(None, description="The kind of event, which `event_weights` turns into a rating.")
    label: str | None = Field(
        None,
        description="Whether the event happened, as 0 or 1. Rows with 0 are dropped. With `none`, all rows are kept.",
    )
    session: str | None = Field(None, description="The id of the visit that the row belongs to, for next-click.")
    basket: str | None = Field(None, description="The id of the order or invoice that the row belongs to.")
    quantity: str | None = Field(
        None, description="The number of units. A row with a negative one is a return. With `none`, no row is a return."
    )
    price: str | None = Field(None, description="The price of one unit.")

    def is_given(self, role: str) -> bool:
        """Return whether the user set this role, even if to `none`."""
        return role in self.model_fields_set


class SideFile(FileFormat, FeatureColumns):
    """The file and the columns that hold the features of users or of items."""

    file: TableSource | None = Field(
        None, description="The table of features. By default, they are read from the interactions' table."
    )
    id: str | None = Field(
        None,
        description="The column of the user's or item's id. By default, it has the interactions' name for it, a usual "
        "name, or `id`.",
    )


class Filter(Settings):
    """What a column must hold for its row to be kept."""

    min: Bound | None = Field(
        None, description="The lowest number or the earliest date to keep, in UTC. An empty cell passes."
    )
    max: Bound | None = Field(
        None,
        description="The highest number or the latest date to keep. A date without a time keeps that whole day. An "
        "empty cell passes.",
    )
    within: Intervals | None = Field(None, description="The numbers that are kept, such as `(0,1];[4,5]`.")
    one_of: Names = Field([], description="The only values that are kept.")
    listed_in: TableSource | None = Field(
        None, description="A table whose column of the same name has the kept values."
    )
    none_of: Names = Field([], description="The values that are dropped. An empty string drops empty cells.")
    not_starting_with: Names = Field([], description="Values with these beginnings are dropped.")

    @model_validator(mode="after")
    def _bounds_alike(self) -> Self:
        if len({isinstance(bound, date) for bound in (self.min, self.max) if bound is not None}) > 1:
            raise ValueError("min and max must both be numbers or both be dates")
        return self


class DatasetSpec(FileFormat):
    """A dataset's files, what their columns mean, and which rows are kept."""

    name: str = Field(description="The dataset's name in tables and folders.")
    caveat: str = Field("", description="A sentence that is printed with every table.")
    interactions: TableSources = Field(
        description="A file, a pattern such as `logs/*.csv`, or a list of them. `*` and `?` are wildcards."
    )
    valid: TableSources | None = Field(None, description="The validation rows of a split made elsewhere.")
    test: TableSources | None = Field(None, description="The test rows of a split made elsewhere.")
    candidates: TableSource | None = Field(
        None,
        description="A table of fixed negatives for the test set, with a user and an item in each row. Validation "
        "then draws as many for each user as their median.",
    )
    layout: Literal["rows", "lists", "baskets"] = Field(
        "rows",
        description="With `rows`, a line is one event. With `lists`, it is a user and then their items in order. With "
        "`baskets`, it is only items, and each basket counts as a user.",
    )
    history: str | None = Field(
        None,
        description="A column that holds the items before the row's item, separated by spaces. Each row is then a "
        "session.",
    )
    columns: ColumnRoles = Field(ColumnRoles(), description="The column of each role, if its name is not recognised.")
    time_zone: TimeZone | None = Field(None, description="The zone of the dates that name none, such as `Asia/Tokyo`.")
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(None, description="The order in dates such as 01/02/24.")
    time_format: str | None = Field(
        None,
        description="A `strptime` format for the times, such as `%d%m%Y`. `excel` reads a spreadsheet's dates under "
        "any name, and `number` leaves numbers as they are.",
    )
    session_gap: Duration | None = Field(
        None,
        description="Under next-click, a pause of this length ends a session, as in `30m`. If the times are counters, "
        "give a number.",
    )
    unrated: float | None = Field(None, description="The rating that means that the user gave none.")
    event_weights: dict[str, float] = Field(
        {},
        description="The weight of each kind of event, such as `{share: 5, view: 0.5}`. These override the default "
        "weights and replace any ratings. An event that weighs 0 or less is never a positive.",
    )
    deduplicate: Literal["first", "last"] | None = Field(
        None, description="Keep only the earliest or the latest row of each pair in a file, before any filter."
    )
    filters: dict[str, Filter] = Field(
        {},
        description="For each column, what it must hold for a row to be kept. Filters apply to all files of the split.",
    )
    min_rating: float | None = Field(None, description="Lower ratings are dropped. A row without a rating stays.")
    min_user_interactions: PositiveInt = Field(
        1, description="Users with fewer different items are dropped. This is repeated until both minimums hold."
    )
    min_item_interactions: PositiveInt = Field(1, description="Items with fewer different users are dropped.")
    check_plausibility: bool = Field(
        True, description="Drop rows with stray times. From 50 rows on, also refuse data that was surely misread."
    )
    user_counts: Intervals | None = Field(
        None,
        description="Only users whose number of rows is in these intervals are kept, as in `[5,100]` or `[5,inf)`.",
    )
    item_counts: Intervals | None = Field(
        None, description="Only items whose number of rows is in these intervals are kept."
    )
    count_repeats: bool = Field(
        True, description="Whether `user_counts` and `item_counts` count every row of a repeated pair, or only one."
    )
    users: Annotated[SideFile | None, BeforeValidator(_as_file)] = Field(
        None, description="The users' features, with the same keys as `items`."
    )
    items: Annotated[SideFile | None, BeforeValidator(_as_file)] = Field(
        None,
        description="The items' features. Of the settings for the file's format, only `encoding` and `decimal` are "
        "inherited.",
    )

    @property
    def has_lines(self) -> bool:
        """Whether each line of the files holds several items of one user, in order."""
        return self.layout == "lists" or self.history is not None

    @property
    def limits_counts(self) -> bool:
        """Whether users or items are dropped for their number of interactions."""
        least = max(self.min_user_interactions, self.min_item_interactions)
        return least > 1 or bool(self.user_counts or self.item_counts)


def read_dataset_yaml(path: Path) -> dict[str, Any]:
    """Return the keys of a dataset YAML. Relative paths in it are taken to start from the YAML's folder."""
    name = path.resolve().parent.name if path.stem == "dataset" else path.stem
    values = {"name": name, **read_yaml(path)}
    logger.info(f"Read the dataset's settings from {path}.")
    values |= {side: _as_file(values[side]) for side in SIDES if side in values}
    files = [(values, key) for key in _TABLE_KEYS] + [(values.get(side), "file") for side in SIDES]
    if isinstance(filters := values.get("filters"), dict):
        files += [(rule, "listed_in") for rule in filters.values()]
    for holder, key in files:
        if isinstance(holder, dict) and key in holder:
            holder[key] = _relative_to(path.parent, holder[key])
    return values


def _relative_to(folder: Path, value: Any) -> Any:
    """Put `folder` before a relative path, or before each one in a list. Return other values unchanged."""
    if isinstance(value, list):
        return [_relative_to(folder, one) for one in value]
    return (as_database(value, folder) or folder / Path(value).expanduser()) if isinstance(value, str) else value
