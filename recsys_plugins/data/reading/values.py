"""Convert a table's cells to text, ids and numbers. A cell that cannot be converted raises a UserError."""

import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_float_dtype, is_numeric_dtype

from recsys_plugins.core.ids import normal_spelling
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.errors import UserError

# These mean a missing value where a number or a time is expected, or in a column of ids that are otherwise all
# numbers. Elsewhere they are ordinary text.
_NO_VALUE = ["", "na", "n/a", "nan", "nat", "null", "none", "\\n", "#n/a", "<na>", "undefined", "-"]
_NUMBER = r"[+-]?(?:(?:[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+|[0-9]+)(?:[{point}][0-9]*)?|[{point}][0-9]+)"
_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_GROUP_MARKS = {".": ", '\u00a0\u202f", ",": ". '\u00a0\u202f"}
_LOOKS = {
    "number": r"-?[0-9]+(?:[.,][0-9]+)?",
    "rating": r"-?[0-9]{1,3}(?:[.,][0-9]+)?(?:[eE][+-]0[01])?",
    "fraction": r"-?[0-9]{1,3}[.,][0-9]*[1-9][0-9]*",
    "date": r"(?:(?:19|20)\d\d[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](?:\d\d?|[A-Za-z]{3,9})[-/. ](?:19|20)\d\d"
    r"|\d\d?/\d\d?/\d\d|[A-Za-z]{3,9} \d\d?, \d{4})(?:,?[ T]\d.*)?",
    "epoch": r"1[0-9]{9}(?:[0-9]{3}|\.[0-9]+)?",
    "time": r"[0-9]{8,}(?:\.[0-9]+)?|[0-9](?:\D[0-9]{3}){3,}|1\.[0-9]+[eE]\+(?:09|12)|[0-9]+[-/. ]\w+[-/. ][0-9].*",
}
_DAMAGED_IDS = {
    r"^[0-9](?:[.,][0-9]+)?[eE]\+[0-9]{2}$": "has lost digits: it was rounded as a number. Export ids as text.",
    r"\n": "holds a line break, which no id does. In delimited text, a stray quote may have joined rows.",
}


def texts(table: RawTable, column: str) -> pd.Series:
    """Return a column as text, with a missing value for each empty cell."""
    return as_text(table.frame[column])


def looks_like(table: RawTable, column: str, kind: str, if_empty: bool = False) -> bool:
    """Return whether most values in a sample of the column match the pattern `_LOOKS[kind]`.

    If the sample has no values, return `if_empty`.
    """
    text = values_as_text(table.sample, column).dropna()
    return text.str.fullmatch(_LOOKS[kind]).mean() > 0.5 if len(text) else if_empty


def as_text(cells: pd.Series) -> pd.Series:
    """Return cells of any type as text without surrounding spaces, with a missing value for each empty cell."""
    if cells.dtype == "category":
        used = pd.unique(cells.cat.codes[cells.notna()])
        return as_text(pd.Series(cells.cat.categories[used], used)).reindex(cells.cat.codes).set_axis(cells.index)
    if cells.dtype.kind in "fOS" and not isinstance(cells.dtype, pd.StringDtype):
        cells = cells.astype(object).map(cell_text, na_action="ignore")
    text = cells.astype("str").str.strip("\0").str.strip()  # Fixed-width exports pad their values with NUL.
    return text.mask(text == "")


def composed(text: pd.Series) -> pd.Series:
    """Apply `normal_spelling` to each value, so that one word cannot count as two different values."""
    if text.dropna().str.isascii().all():
        return text
    return as_text(text.map(normal_spelling, na_action="ignore"))


def cell_text(cell: object) -> str:
    """Return one cell as a person would write it, such as "7" for the float 7.0. Bytes are decoded if they are text."""
    if isinstance(cell, bytes):
        text = cell.decode(errors="surrogateescape")
        return text if text.isprintable() else cell.hex()
    if isinstance(cell, float | np.floating | Decimal) and math.isfinite(cell) and cell == int(cell):
        return str(int(cell))
    return str(cell)


def categories(table: RawTable, column: str) -> pd.Series:
    """Return a column as categorical text, which stores each distinct value only once."""
    cells = table.frame[column]
    try:
        coded = without_unused(cells) if cells.dtype == "category" else None
        codes, distinct = pd.factorize(cells) if coded is None else (coded.cat.codes, coded.cat.categories)
    except (TypeError, pa.ArrowNotImplementedError):
        fix = "Give one row for each value or, if they are each user's items, use --set dataset.layout=lists."
        raise UserError(f"{table.name}: the column '{column}' holds lists. {fix}") from None
    return _recoded(np.asarray(codes), composed(as_text(pd.Series(distinct))), cells.index)


def ids(table: RawTable, column: str) -> pd.Series:
    """Return a column of ids as categorical text, with a missing value where a row has no id.

    Ids that were damaged before they reached us, for example by rounding, raise a UserError.
    """
    cells = table.frame[column]
    if is_float_dtype(cells):
        exact_below = 2.0 ** (np.finfo(cells.dropna().to_numpy().dtype).nmant + 1)
        table.refuse(column, cells.abs() >= exact_below, "has lost digits as a float. Store ids as text.")
    read = categories(table, column)
    names = pd.Series(read.cat.categories)
    for pattern, problem in _DAMAGED_IDS.items():
        if len(damaged := names[names.str.contains(pattern)]):
            table.refuse(column, read.isin(damaged), problem)
    real = names.mask(names.str.lower().isin(_NO_VALUE))
    if real.count() and real.dropna().str.fullmatch(r"-?[0-9]+(?:\.0)?").all():
        # pandas writes 7 as 7.0 in a column with a missing value. Undo that, so that the ids match other files.
        real = real.str.removesuffix(".0") if real.dropna().str.endswith(".0").all() else real
        return read if real.equals(names) else _recoded(read.cat.codes.to_numpy(), real, read.index)
    return read


def _recoded(codes: np.ndarray, names: pd.Series, index: pd.Index) -> pd.Series:
    """Return `names[codes]` as a categorical. Names may be repeated or missing, and the code -1 means missing."""
    merged, distinct = pd.factorize(names)
    return pd.Series(
        pd.Categorical.from_codes(np.append(merged, -1).astype(np.int32)[codes], distinct), index, copy=False
    )


def without_unused(cells: pd.Series) -> pd.Series:
    """Remove the categories that no cell uses.

    pandas' `remove_unused_categories` does the same, but sorts all rows and takes several times their memory.
    """
    used = np.zeros(len(cells.cat.categories) + 1, bool)
    used[cells.cat.codes.to_numpy()] = True
    return cells if used[:-1].all() else cells.cat.set_categories(cells.cat.categories[used[:-1]])


def values_as_text(table: RawTable, column: str) -> pd.Series:
    """Return a column as `texts` does, but also treat placeholders such as "N/A" and "null" as missing."""
    text = texts(table, column)
    return text.mask(text.str.lower().isin(_NO_VALUE))


def cast(cells: pd.Series, kind: pa.DataType) -> pd.Series | None:
    """Convert a column of text to the type `kind` quickly, with Arrow. Return None if Arrow cannot parse every cell."""
    if cells.dtype not in (pd.ArrowDtype(pa.string()), "str"):
        return None
    try:
        return pd.Series(pc.cast(pa.array(cells), kind).to_numpy(zero_copy_only=False), cells.index, copy=False)
    except pa.ArrowInvalid:
        return None


def numbers(
    table: RawTable, column: str, fix: str = "Correct it or leave it empty.", needed: pd.Series | bool = True
) -> pd.Series:
    """Return a column as floats, with NaN for each empty cell.

    Args:
        table: The table.
        column: The name of the column.
        fix: The advice that ends the error message for a cell that is not a number.
        needed: A mask of the rows in which such a cell is an error. In other rows, it becomes NaN.
    """
    cells = table.frame[column]
    if is_numeric_dtype(cells):
        read = pd.Series(cells.to_numpy(float, na_value=np.nan), cells.index, copy=False)
    elif table.decimal == "," or (read := cast(cells, pa.float64())) is None:
        read = _written_numbers(table, column, fix, needed)
    table.refuse(column, np.isinf(read) & needed, f"is not a finite number. {fix}")
    return read if needed is True else read.mask(np.isinf(read))


def _written_numbers(table: RawTable, column: str, fix: str, needed: pd.Series | bool) -> pd.Series:
    """Parse numbers that may have a decimal comma or marks between thousands, such as `1.234,5`."""
    text = values_as_text(table, column)
    misfits = {
        point: text.notna() & ~text.str.fullmatch(_NUMBER.format(group=group, point=point) + _EXPONENT)
        for point, group in _GROUP_MARKS.items()
    }
    point = table.decimal or min(misfits, key=lambda point: misfits[point].sum())
    table.refuse(column, misfits[point] & needed, f"is not a number. {fix}")
    text = text.mask(misfits[point])
    if not table.decimal and not any(misfit.any() for misfit in misfits.values()):
        table.refuse(
            column,
            text.str.contains(","),
            f"could hold a decimal comma or a thousands comma. Name the decimal mark with "
            f"--set {table.scope}.decimal=, or --set {table.scope}.decimal=.",
        )
    return text.str.replace(f"[{_GROUP_MARKS[point]}]", "", regex=True).str.replace(",", ".").astype(float)
