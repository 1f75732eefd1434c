"""Unpack a table in which each row holds a list of events, as in OTTO's files, into one row for each event."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys_plugins.data.reading.arrow_files import holds_records, to_frame
from recsys_plugins.data.reading.columns import usual_columns
from recsys_plugins.data.reading.spec import DatasetSpec
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.errors import UserError


def with_events_unpacked(table: RawTable, spec: DatasetSpec) -> RawTable:
    """Unpack the list of objects that names the items, if the table has no column of items besides.

    Each field of the objects becomes a column, and the row's other cells are repeated. A table without such a list is
    returned as it is.
    """

    def has_items(table: RawTable) -> bool:
        return bool(table.named(spec.columns.item) if spec.columns.item else usual_columns(table, "item", []))

    nested = [name for name in list_columns(table) if isinstance(_first_entry(table.frame[name]), dict)]
    if not nested or has_items(replace(table, frame=table.frame[:0].drop(columns=nested))):
        return table
    choices = {name: unpacked(table, [name]) for name in nested}
    with_items = [name for name, choice in choices.items() if has_items(choice)] or nested
    if len(with_items) > 1:
        raise UserError(
            f"{table.name} has several lists that could hold the events: {', '.join(map(repr, with_items))}. Name the "
            "item's field with --set dataset.columns.item=NAME, or remove the other lists."
        )
    # A JSON document may wrap its rows once more, as in {"data": [...]}.
    return with_events_unpacked(choices[with_items[0]], spec)


def list_columns(table: RawTable) -> list[str]:
    """Return the names of the columns whose cells are lists."""
    return [name for name in table.names if _first_entry(table.frame[name]) is not None]


def _first_entry(cells: pd.Series) -> object:
    """Return the first entry of a column's first list that is not empty, or None if the column holds no lists."""
    for cell in cells if cells.dtype.kind == "O" and cells.dtype not in ("str", "category") else ():
        if isinstance(cell, list | tuple | np.ndarray):
            if len(cell):
                return cell[0]
        elif pd.notna(cell):
            break
    return None


def unpacked(table: RawTable, names: list[str]) -> RawTable:
    """Return a table with a row for each entry of the lists in the columns `names`, which must be equally long.

    Each new row keeps the number of the row that it came from.
    """
    try:
        lists = {name: pa.array(table.frame[name], from_pandas=True) for name in names}
    except (pa.ArrowException, OverflowError) as error:
        raise UserError(f"The lists in {table.name} hold values of different types: {error}.") from None
    lengths = {name: pc.list_value_length(cells).fill_null(0).to_numpy() for name, cells in lists.items()}
    outer = table.frame.drop(columns=names).iloc[np.repeat(np.arange(len(table.frame)), lengths[names[0]])]
    columns = dict(outer.items())
    for name, cells in lists.items():
        if (differing := np.flatnonzero(lengths[name] != lengths[names[0]])).size:
            row = table.frame.index[differing[0]]
            raise UserError(f"{table.name}, row {row}: the lists '{names[0]}' and '{name}' differ in length.")
        for full_name, values in to_frame(pa.table({name: pc.list_flatten(cells)})).items():
            field = full_name.removeprefix(f"{name}.") if holds_records(cells.type) else full_name
            columns[full_name if field in columns else field] = values
    frame = pd.DataFrame({name: values.array for name, values in columns.items()}, outer.index)
    return replace(table, frame=frame)
