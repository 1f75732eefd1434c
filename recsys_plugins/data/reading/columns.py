"""Decide which column has which role, such as user, item, rating or time."""

from dataclasses import replace
from pathlib import Path
from shlex import quote

from recsys_plugins.data.event_kinds import DEFAULT_EVENT_WEIGHTS, EVENT_SYNONYMS
from recsys_plugins.data.names import COUNT_NAMES, USUAL_NAMES, plain
from recsys_plugins.data.reading.plausibility import misfit, refuse_matrix
from recsys_plugins.data.reading.spec import ColumnRoles, DatasetSpec
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.data.reading.values import looks_like, texts
from recsys_plugins.errors import UserError

_REQUIRED = ("user", "item")
_ROWS_COMPARED = 100_000
_CLOCK_NAMES = ("time", "timeofday", "hour")


def choose_columns(table: RawTable, given: ColumnRoles) -> tuple[RawTable, dict[str, str]]:
    """Find the column of each role, from the user's settings, the columns' names or their values.

    Returns:
        The table, and the name of the column for each role that has one. If the date and the time of day are in
        separate columns, the table gains a column that joins them.
    """
    asked = given.model_dump(exclude_unset=True)
    chosen = {}
    for role, name in asked.items():
        if role == "time" and name and "+" in name and name not in table.names:
            table, chosen[role] = _join_columns(
                table, [table.find(part, "dataset.columns.time") for part in name.split("+")]
            )
        elif name and name.lower() != "none":
            chosen[role] = table.find(name, f"dataset.columns.{role}")
    for role in [role for role in USUAL_NAMES if role not in asked]:
        # A quantity or a price may serve as the rating too.
        taken = [name for other, name in chosen.items() if other != "rating" or role not in ("quantity", "price")]
        found = usual_columns(table, role, taken)
        if not found and not (role == "user" and "session" in chosen):
            found = _guess_from_values(table, role, chosen)
        if role == "time" and (pair := _date_and_clock(table, found)):
            table, chosen[role] = _join_columns(table, pair)
        elif len(found) > 1 and role in (*_REQUIRED, "rating", "time"):
            columns = ", ".join(_with_examples(table, name) for name in found)
            raise UserError(
                f"{table.name} has more than one column that could be the {role}: {columns}. "
                f"Choose with --set dataset.columns.{role}=NAME, or =none."
            )
        elif len(found) == 1:
            chosen[role] = found[0]
        if role in _REQUIRED and role in chosen and looks_like(table, chosen[role], "date"):
            raise _not_ids(table, chosen[role], role, "times")
    if "session" in chosen:
        chosen.setdefault("user", chosen["session"])
    if missing := [role for role in _REQUIRED if role not in chosen]:
        refuse_matrix(table)
        raise UserError(_not_found(table, missing))
    if chosen["user"] == chosen["item"]:
        raise UserError(f"dataset.columns names '{chosen['user']}' as both user and item. {table.listing()}")
    return table, {role: chosen[role] for role in USUAL_NAMES if role in chosen}


def describe_choice(table: RawTable, chosen: dict[str, str], spec: DatasetSpec) -> str:
    """Return a message that shows each role's column with example values, so that a wrong choice is easy to see."""
    roles = ", ".join(f"{role} = {_with_examples(table, name)}" for role, name in chosen.items())
    used = {*chosen.values(), *chosen.get("time", "").split("+"), *(table.find(name, "") for name in spec.filters)}
    message = f"{Path(table.name).name}: {roles}."
    if others := [name for name in table.names if name not in used]:
        message += f" Other columns: {', '.join(map(repr, others))}."
    if not spec.has_lines and "time" not in chosen:
        message += " No times: the order of rows counts only with protocol.ties=file or next-click."
    counts = [name for name in [*others, chosen.get("quantity", "")] if plain(name) in COUNT_NAMES]
    if counts and not {"rating", "event"} & set(chosen):
        message += f" To use '{counts[0]}' as the weight: --set dataset.columns.rating={quote(counts[0])}"
    return message


def _with_examples(table: RawTable, column: str) -> str:
    """Return the name of a column followed by up to three of its values, for a message."""
    values = texts(table.sample, column).dropna().unique()[:3]
    examples = ", ".join(repr(value[:36])[1:-1] for value in values)
    return f"{f'column {column}' if column.isdigit() else repr(column)} ({examples})"


def usual_columns(table: RawTable, role: str, taken: list[str]) -> list[str]:
    """Return the columns, other than those `taken`, whose names are usual for the role.

    If names from several tiers of `USUAL_NAMES` occur, only those of the most reliable tier are returned.
    """
    # Ignore the position appended to a repeated name, so that both columns match and the user is asked to choose.
    names = {
        name: plain(name.removesuffix(f" ({position})"))
        for position, name in enumerate(table.names, start=1)
        if name not in taken
    }
    tiers = ([name for name in names if names[name] in tier] for tier in USUAL_NAMES[role])
    return next(filter(None, tiers), [])


def _guess_from_values(table: RawTable, role: str, chosen: dict[str, str]) -> list[str]:
    """Return the columns whose values or position suggest the `role`, for a table whose names do not.

    In a table without a header, the first two free columns are taken for the user and the item.
    """
    free = [name for name in table.names if name not in chosen.values()]
    unnamed = [name for name in free if name.isdigit() and table.header is False]
    if role in _REQUIRED and unnamed:
        refuse_matrix(table)
        if instead := misfit(table, unnamed[0], role):
            raise _not_ids(table, unnamed[0], role, instead)
        return unnamed[:1]
    if role in ("rating", "time") and unnamed:
        return [name for name in unnamed if looks_like(table, name, role)]
    if role == "time" and set(_REQUIRED) <= set(chosen):
        dates = [name for name in free if looks_like(table, name, "date") and _is_event_date(table, name, chosen)]
        return dates if len(dates) == 1 else []
    if role == "event":
        # A column called `type` may as well hold types of products, so it counts only if it holds usual events.
        usual = {*DEFAULT_EVENT_WEIGHTS, *EVENT_SYNONYMS}
        typed = [name for name in free if plain(name) == "type"]
        return [name for name in typed if set(map(plain, texts(table.sample, name).dropna())) & usual]
    return []


def _is_event_date(table: RawTable, column: str, chosen: dict[str, str]) -> bool:
    """Return whether a column of dates can be the time of the events.

    It cannot if it has gaps, as a date of return does, or if it is constant for each user or for each item, as a date
    of birth or of release is.
    """
    first = replace(table, frame=table.frame.head(_ROWS_COMPARED))
    dates = texts(first, column)
    return not dates.hasnans and all(
        row_ids.is_unique or dates.groupby(row_ids).nunique().max() > 1
        for row_ids in (texts(first, chosen[role]) for role in _REQUIRED)
    )


def _date_and_clock(table: RawTable, found: list[str]) -> list[str] | None:
    """Find a date column and its time-of-day column, such as `OrderDate` and `OrderTime`.

    `found` holds the columns that could be the time. The result is None if there is no such pair, or if `found` also
    holds a third column.
    """
    sample = table.sample
    for date in found:
        partners = {str(int(date) + 1)} if date.isdigit() else {plain(date).replace("date", "time"), *_CLOCK_NAMES}
        for clock in table.names:
            if clock != date and plain(clock) in partners and set(found) <= {date, clock}:
                days, clocks = texts(sample, date), texts(sample, clock)
                if clocks.str.match(r"[0-9]{1,2}:[0-9]{2}").any() and days.str.fullmatch(r"[^:]*[-/. ][^:]*").any():
                    return [date, clock]
    return None


def _join_columns(table: RawTable, names: list[str]) -> tuple[RawTable, str]:
    """Add a column that joins the columns `names` with spaces. Return the new table and the new column's name."""
    name, (first, *others) = "+".join(names), (texts(table, name) for name in names)
    return replace(table, frame=table.frame.assign(**{name: first.str.cat(others, sep=" ", na_rep="")})), name


def _not_ids(table: RawTable, column: str, role: str, instead: str) -> UserError:
    """Return the error for a column that would be the user or item, but holds what `instead` describes."""
    return UserError(
        f"In {table.name}, {_with_examples(table, column)} would be the {role}, but it holds {instead}. The first "
        f"rows are:\n{table.preview()}\nName the columns, or give their positions from 1, with "
        "--set dataset.columns.user=N --set dataset.columns.item=N."
    )


def _not_found(table: RawTable, roles: list[str]) -> str:
    """Return the message for `roles` that have no column, with the most likely fix."""
    settings = " ".join(f"--set dataset.columns.{role}=NAME" for role in roles)
    rows = "" if table.frame.empty else f" The first rows are:\n{table.preview()}"
    message = f"No {' or '.join(roles)} column was recognised in {table.name}. {table.listing()}{rows}\nUse {settings}."
    if len(table.names) == 1:
        return f"{message} If its separator was missed, name it with --set dataset.separator=CHARACTER."
    if table.header is None:
        return f"{message} If the file has no header, use --set dataset.header=false."
    if len(roles) == 1 and (baskets := usual_columns(table, "basket", [])):
        return f"{message} If the {roles[0]} is in another table, join the two on '{baskets[0]}' first."
    return message
