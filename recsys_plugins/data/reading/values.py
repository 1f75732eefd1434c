"""A table's cells as text, ids and numbers. A cell that cannot be read stops the run."""

import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_float_dtype, is_numeric_dtype

from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.errors import UserError

# Only where a number or a time is expected, or among ids that are all numbers. Elsewhere these are ordinary text.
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
    """Missing where the cell is empty."""
    return as_text(table.frame[column])


def looks_like(table: RawTable, column: str, kind: str, if_empty: bool = False) -> bool:
    """Whether most of a sample of the column's values are written as a `kind` of `_LOOKS` is."""
    text = values_as_text(table.sample, column).dropna()
    return text.str.fullmatch(_LOOKS[kind]).mean() > 0.5 if len(text) else if_empty


def as_text(cells: pd.Series) -> pd.Series:
    """Text without the spaces around it, and missing where there is none."""
    if cells.dtype == "category":
        used = pd.unique(cells.cat.codes[cells.notna()])
        return as_text(pd.Series(cells.cat.categories[used], used)).reindex(cells.cat.codes).set_axis(cells.index)
    if cells.dtype.kind in "fOS" and not isinstance(cells.dtype, pd.StringDtype):
        cells = cells.astype(object).map(cell_text, na_action="ignore")
    text = cells.astype("str").str.strip("\0").str.strip()  # fixed-width exports pad with NUL
    return text.mask(text == "")


def composed(text: pd.Series) -> pd.Series:
    """In Unicode's form NFC. macOS stores accents as characters of their own, which would make two values of one."""
    return text if text.dropna().str.isascii().all() else text.str.normalize("NFC")


def cell_text(cell: object) -> str:
    """A cell as its owner would write it. Whole numbers are often stored as floats or decimals, and text as bytes."""
    if isinstance(cell, bytes):
        text = cell.decode(errors="surrogateescape")
        return text if text.isprintable() else cell.hex()
    if isinstance(cell, float | np.floating | Decimal) and math.isfinite(cell) and cell == int(cell):
        return str(int(cell))
    return str(cell)


def categories(table: RawTable, column: str) -> pd.Series:
    """Categorical text, so that a long table holds each value once."""
    cells = table.frame[column]
    try:
        coded = without_unused(cells) if cells.dtype == "category" else None
        codes, distinct = pd.factorize(cells) if coded is None else (coded.cat.codes, coded.cat.categories)
    except (TypeError, pa.ArrowNotImplementedError):
        fix = "Give one row for each value or, if they are each user's items, use --set dataset.layout=lists."
        raise UserError(f"{table.name}: the column '{column}' holds lists. {fix}") from None
    return _recoded(np.asarray(codes), composed(as_text(pd.Series(distinct))), cells.index)


def ids(table: RawTable, column: str) -> pd.Series:
    """Ids as categorical text, and missing where a row has none."""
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
        # pandas ends whole numbers in .0 when their column has a gap, and the dataset's other files may not.
        real = real.str.removesuffix(".0") if real.dropna().str.endswith(".0").all() else real
        return read if real.equals(names) else _recoded(read.cat.codes.to_numpy(), real, read.index)
    return read


def _recoded(codes: np.ndarray, names: pd.Series, index: pd.Index) -> pd.Series:
    """The categorical of `names[codes]`. Names may repeat or be missing, and the code -1 is missing too."""
    merged, distinct = pd.factorize(names)
    return pd.Series(
        pd.Categorical.from_codes(np.append(merged, -1).astype(np.int32)[codes], distinct), index, copy=False
    )


def without_unused(cells: pd.Series) -> pd.Series:
    """Like pandas' `remove_unused_categories`, which sorts all rows and takes several times their memory."""
    used = np.zeros(len(cells.cat.categories) + 1, bool)
    used[cells.cat.codes.to_numpy()] = True
    return cells if used[:-1].all() else cells.cat.set_categories(cells.cat.categories[used[:-1]])


def values_as_text(table: RawTable, column: str) -> pd.Series:
    """Missing also where the cell says so in one of the usual ways."""
    text = texts(table, column)
    return text.mask(text.str.lower().isin(_NO_VALUE))


def cast(cells: pd.Series, kind: pa.DataType) -> pd.Series | None:
    """The quick way for a clean column of text, or None if any cell is not written as Arrow expects."""
    if cells.dtype not in (pd.ArrowDtype(pa.string()), "str"):
        return None
    try:
        return pd.Series(pc.cast(pa.array(cells), kind).to_numpy(zero_copy_only=False), cells.index, copy=False)
    except pa.ArrowInvalid:
        return None


def numbers(
    table: RawTable, column: str, fix: str = "Correct it or leave it empty.", needed: pd.Series | bool = True
) -> pd.Series:
    """Floats, with NaN where there is none. Outside the `needed` rows, what cannot be read counts as none."""
    cells = table.frame[column]
    if is_numeric_dtype(cells):
        read = pd.Series(cells.to_numpy(float, na_value=np.nan), cells.index, copy=False)
    elif table.decimal == "," or (read := cast(cells, pa.float64())) is None:
        read = _written_numbers(table, column, fix, needed)
    table.refuse(column, np.isinf(read) & needed, f"is not a finite number. {fix}")
    return read if needed is True else read.mask(np.isinf(read))


def _written_numbers(table: RawTable, column: str, fix: str, needed: pd.Series | bool) -> pd.Series:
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
