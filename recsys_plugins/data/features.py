"""What a dataset says about its users or items, and the same as numbers for models."""

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from recsys_plugins.core.ids import Ids
from recsys_plugins.core.query import Codes
from recsys_plugins.settings import CommaList, Settings

NUMERIC_BUCKETS = 8

Names = Annotated[list[str], CommaList]


class FeatureColumns(Settings):
    text: Names = []  # the first is the title
    categorical: Names = []
    multi_valued: dict[str, str] = {}  # column: the separator between its values
    numeric: Names = []


class Feature(Settings):
    """One column as a small vocabulary: its categories, or buckets of about equally many numbers."""

    name: str
    values: list[str] = []
    separator: str | None = None
    edges: list[float] | None = None

    @property
    def size(self) -> int:
        """The number of codes, with 0 for a missing value."""
        return 1 + (len(self.values) if self.edges is None else len(self.edges) + 1)

    def encode(self, column: pd.Series) -> np.ndarray:
        if self.edges is not None:
            numbers = column.to_numpy(float, na_value=np.nan)
            return np.where(np.isnan(numbers), 0, np.searchsorted(self.edges, numbers, "right") + 1)[:, None]
        rows, values = self.encode_unpadded(column)
        places = np.arange(len(rows)) - np.searchsorted(rows, rows)
        codes = np.zeros((len(column), places.max(initial=0) + 1), np.int64)
        codes[rows, places] = values
        return codes

    def encode_unpadded(self, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """The row and the code of each value, in row order. Unlike with `encode`, one long cell widens no other."""
        if self.edges is not None:
            return np.arange(len(column)), self.encode(column)[:, 0]
        tokens = _tokens(column.reset_index(drop=True), self.separator)
        return tokens.index.to_numpy(int), pd.Index(self.values).get_indexer(pd.Index(tokens)) + 1

    def matrix(self, column: pd.Series) -> sparse.csr_matrix:
        """Of a categorical feature: which number has which code. Row 0 is padding, and the column's rows follow it."""
        rows, codes = self.encode_unpadded(column)
        return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows + 1, codes)), (len(column) + 1, self.size))

    def encode_typed(self, value: Any) -> tuple[list[int], list[str]]:
        """The codes of a value that someone typed, in any letter case, and the parts of it that have none."""
        if self.edges is not None:
            try:
                number = float(value)
            except (TypeError, ValueError, OverflowError):
                number = np.nan
            return ([bisect_right(self.edges, number) + 1], []) if np.isfinite(number) else ([], [str(value)])
        tokens = [token.strip() for token in (str(value).split(self.separator) if self.separator else [str(value)])]
        codes = [self._codes.get(token) or self._codes.get(token.lower(), 0) for token in tokens]
        return list(filter(None, codes)), [token for token, code in zip(tokens, codes, strict=True) if not code]

    @cached_property
    def _codes(self) -> dict[str, int]:
        exact = {value: code for code, value in enumerate(self.values, start=1)}
        return {value.lower(): code for value, code in exact.items()} | exact


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """`frame` is indexed by id. Numeric columns hold floats, the others text, and any cell may be missing."""

    columns: FeatureColumns = field(default_factory=FeatureColumns)
    frame: pd.DataFrame = field(default_factory=pd.DataFrame)

    def aligned(self, ids: Ids) -> Self:
        """Exactly one row for each of `ids`, so that features never change who or what is in the split."""
        return type(self)(self.columns, self.frame.reindex(ids.index))

    @cached_property
    def features(self) -> list[Feature]:
        separators: dict[str, str | None] = {**dict.fromkeys(self.columns.categorical), **self.columns.multi_valued}
        return [
            Feature(name=name, separator=separator, values=sorted(set(_tokens(self.frame[name], separator))))
            for name, separator in separators.items()
        ] + [Feature(name=name, edges=_edges(self.frame[name])) for name in self.columns.numeric]

    @cached_property
    def codes(self) -> Codes:
        """Indexed by number, once the table is aligned."""
        return {f.name: np.pad(f.encode(self.frame[f.name]), ((1, 0), (0, 0))) for f in self.features}

    @cached_property
    def titles(self) -> list[str]:
        """Indexed by number; empty where there is none."""
        return self._joined(self.columns.text[:1])

    @cached_property
    def texts(self) -> list[str]:
        """All text columns as one text, indexed by number; empty where there is none."""
        return self._joined(self.columns.text)

    def _joined(self, names: list[str]) -> list[str]:
        cells = self.frame[names].astype("str").fillna("")
        for name in set(names) & set(self.columns.multi_valued):
            cells[name] = cells[name].str.replace(self.columns.multi_valued[name], ", ")
        return ["", *(". ".join(filter(None, row)) for row in cells.to_numpy().tolist())]


def _tokens(column: pd.Series, separator: str | None) -> pd.Series:
    tokens = column.dropna().astype("str")
    if separator:
        tokens = tokens.str.split(separator, regex=False).explode().astype("str")
    tokens = tokens.str.strip()
    return tokens[tokens != ""]


def _edges(column: pd.Series) -> list[float]:
    numbers = column.dropna().to_numpy(float)
    starts = np.unique(numbers)
    if len(starts) > NUMERIC_BUCKETS:
        starts = np.unique(np.quantile(numbers, np.arange(NUMERIC_BUCKETS) / NUMERIC_BUCKETS, method="lower"))
    return starts[1:].tolist()
