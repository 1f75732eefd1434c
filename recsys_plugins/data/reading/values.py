"""A table's cells as text, ids and numbers. A cell that cannot be read stops the run."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_float_dtype, is_numeric_dtype

from recsys_plugins.data.reading.table import Table
from recsys_plugins.errors import UserError

# Only where a number or a time is expected. As ids and categories, these are text like any other.
_NO_VALUE = ["", "na", "n/a", "nan", "nat", "null", "none", "\\n"]
_NUMBER = r"[+-]?(?:(?:[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+|[0-9]+)(?:[{point}][0-9]*)?|[{point}][0-9]+)"
_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_GROUP_MARKS = {".": ", '\u00a0\u202f", ",": ". '\u00a0\u202f"}
_DAMAGED_IDS = {
    r"^[0-9](?:[.,][0-9]+)?[eE]\+[0-9]{2}$": "is an id that was rounded as a number. Export the column as text.",
    r"\n": "holds a line break, so a stray quote has probably joined rows. Remove the quote.",
}


def texts(table: Table, column: str) -> pd.Series:
    """Missing where the cell is empty."""
    return as_text(table.frame[column])


def as_text(cells: pd.Series) -> pd.Series:
    if is_float_dtype(cells) or cells.dtype in (object, "category"):
        cells = cells.astype(object).map(cell_text, na_action="ignore")
    text = cells.astype("str").str.strip()
    return text.mask(text == "")


def cell_text(cell: object) -> str:
    """Spreadsheets, and DataFrames with a gap in the column, hold whole numbers as floats."""
    return str(int(cell) if isinstance(cell, float | np.floating) and cell.is_integer() else cell)


def ids(table: Table, column: str) -> pd.Series:
    """Categorical text, so that a long table holds each id once."""
    cells = table.frame[column]
    if is_float_dtype(cells):
        exact_below = 2.0 ** (np.finfo(cells.dropna().to_numpy().dtype).nmant + 1)
        table.refuse(column, cells.abs() >= exact_below, "has lost digits as a float. Store ids as text.")
    try:
        codes, distinct = pd.factorize(cells)
    except TypeError:
        raise UserError(f"{table.name}: the column '{column}' holds lists. Give one row for each value.") from None
    names = as_text(pd.Series(distinct))
    if names.dropna().str.fullmatch(r"[0-9]+\.0").all():
        # pandas writes whole numbers so when their column has a gap, and the dataset's other files may not.
        names = names.str.removesuffix(".0")
    merged, categories = pd.factorize(names)
    read = pd.Series(pd.Categorical.from_codes(np.append(merged, -1).astype(np.int32)[codes], categories), cells.index)
    for pattern, problem in _DAMAGED_IDS.items():
        if len(damaged := categories[categories.str.contains(pattern)]):
            table.refuse(column, read.isin(damaged), problem)
    return read


def values_as_text(table: Table, column: str) -> pd.Series:
    """Missing also where the cell says so in one of the usual ways."""
    text = texts(table, column)
    return text.mask(text.str.lower().isin(_NO_VALUE))


def cast(cells: pd.Series, kind: pa.DataType) -> pd.Series | None:
    """The quick way for a clean column of text, or None if any cell is not written as Arrow expects."""
    if cells.dtype not in (pd.ArrowDtype(pa.string()), "str"):
        return None
    try:
        return pd.Series(pc.cast(pa.array(cells), kind).to_numpy(zero_copy_only=False), cells.index)
    except pa.ArrowInvalid:
        return None


def numbers(table: Table, column: str, mend: str = "Correct it or leave it empty.") -> pd.Series:
    """Floats, with NaN where there is none."""
    cells = table.frame[column]
    if is_numeric_dtype(cells):
        read = pd.Series(cells.to_numpy(float, na_value=np.nan), cells.index)
    elif table.decimal == "," or (read := cast(cells, pa.float64())) is None:
        read = _written_numbers(table, column, mend)
    table.refuse(column, np.isinf(read), f"is not a finite number. {mend}")
    return read


def _written_numbers(table: Table, column: str, mend: str) -> pd.Series:
    text = values_as_text(table, column)
    misfits = {
        point: text.notna() & ~text.str.fullmatch(_NUMBER.format(group=group, point=point) + _EXPONENT)
        for point, group in _GROUP_MARKS.items()
    }
    point = table.decimal or min(misfits, key=lambda point: misfits[point].sum())
    table.refuse(column, misfits[point], f"is not a number. {mend}")
    if not table.decimal and not any(misfit.any() for misfit in misfits.values()):
        table.refuse(
            column,
            text.str.contains(","),
            f"could hold a decimal comma or a thousands comma. Name the decimal mark with "
            f"--set {table.scope}.decimal=, or --set {table.scope}.decimal=.",
        )
    return text.str.replace(f"[{_GROUP_MARKS[point]}]", "", regex=True).str.replace(",", ".").astype(float)
