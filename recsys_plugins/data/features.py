"""Hold the features of users or items, and encode them as numbers for models."""

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import Field
from scipy import sparse

from recsys_plugins.core.ids import Ids
from recsys_plugins.core.query import Codes
from recsys_plugins.settings import CommaList, Settings

NUMERIC_BUCKETS = 8

Names = Annotated[list[str], CommaList]


class FeatureColumns(Settings):
    """The columns of a table of users or items that are used as features, by kind."""

    text: Names = Field([], description="Columns of free text. The first one is the title.")
    categorical: Names = Field([], description="Columns with one category in each cell.")
    multi_valued: dict[str, str] = Field({}, description="Columns with several categories, each with its separator.")
    numeric: Names = Field([], description="Columns of numbers.")


class Feature(Settings):
    """The encoding of one feature column as integer codes. Codes start at 1, and 0 means a missing value.

    Attributes:
        name: The name of the column.
        values: For a categorical feature, its categories in the order of their codes.
        separator: For a multi-valued feature, the text between the categories in a cell.
        edges: For a numeric feature, the boundaries between its buckets, and otherwise None. Each bucket has a code.
    """

    name: str
    values: list[str] = []
    separator: str | None = None
    edges: list[float] | None = None

    @property
    def size(self) -> int:
        """The number of different codes, including 0."""
        return 1 + (len(self.values) if self.edges is None else len(self.edges) + 1)

    def encode(self, column: pd.Series) -> np.ndarray:
        """Return the codes of a column as a matrix with one row for each cell, padded with 0 to the longest cell."""
        rows, values = self.encode_unpadded(column)
        places = np.arange(len(rows)) - np.searchsorted(rows, rows)
        codes = np.zeros((len(column), places.max(initial=0) + 1), np.int64)
        codes[rows, places] = values
        return codes

    def encode_unpadded(self, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and the code of every value in a column, as two flat arrays sorted by row.

        Unlike `encode`, this needs little memory even if one cell holds very many values.
        """
        if self.edges is not None:
            numbers = column.to_numpy(float, na_value=np.nan)
            buckets = np.searchsorted(self.edges, numbers, "right") + 1
            return np.arange(len(column)), np.where(np.isnan(numbers), 0, buckets)
        tokens = _tokens(column.reset_index(drop=True), self.separator)
        return tokens.index.to_numpy(int), pd.Index(self.values).get_indexer(pd.Index(tokens)) + 1

    def matrix(self, column: pd.Series) -> sparse.csr_matrix:
        """Return a sparse matrix of user or item numbers by codes, with an entry for each value in `column`.

        Row 0 is padding, so the first cell of the column becomes row 1.
        """
        rows, codes = self.encode_unpadded(column)
        return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows + 1, codes)), (len(column) + 1, self.size))

    def encode_typed(self, value: Any) -> tuple[list[int], list[str]]:
        """Encode a value that a person typed, in any letter case.

        Returns:
            The codes of the parts of the value that were recognised, and the text of the parts that were not.
        """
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
        """The code of each category, under both its exact spelling and its spelling in lower case."""
        exact = {value: code for code, value in enumerate(self.values, start=1)}
        return {value.lower(): code for value, code in exact.items()} | exact


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """The features of users, or of items.

    `codes`, `titles` and `texts` are indexed by user or item number, and so need a table that `aligned` returned. The
    tables of a `Split` are aligned.

    Attributes:
        columns: Which columns hold which kind of feature.
        frame: The values, indexed by id. Numeric columns hold floats, the others hold text, and any cell may be
            missing.
    """

    columns: FeatureColumns = field(default_factory=FeatureColumns)
    frame: pd.DataFrame = field(default_factory=pd.DataFrame)

    def aligned(self, ids: Ids) -> Self:
        """Return a table with exactly one row for each of `ids`, in the order of their numbers.

        An id without features gets a row of missing values, so features never add or remove a user or an item.
        """
        return type(self)(self.columns, self.frame.reindex(ids.index))

    @cached_property
    def features(self) -> list[Feature]:
        """The encoding of each categorical, multi-valued and numeric column."""
        separators: dict[str, str | None] = {**dict.fromkeys(self.columns.categorical), **self.columns.multi_valued}
        return [
            Feature(name=name, separator=separator, values=sorted(set(_tokens(self.frame[name], separator))))
            for name, separator in separators.items()
        ] + [Feature(name=name, edges=_edges(self.frame[name])) for name in self.columns.numeric]

    @cached_property
    def codes(self) -> Codes:
        """For each feature, the matrix of its codes, with one row for each number and row 0 for padding."""
        return {f.name: np.pad(f.encode(self.frame[f.name]), ((1, 0), (0, 0))) for f in self.features}

    @cached_property
    def titles(self) -> list[str]:
        """The title for each number, or an empty string where there is none."""
        return self._joined(self.columns.text[:1])

    @cached_property
    def texts(self) -> list[str]:
        """All text columns joined into one text for each number, or an empty string where there is none."""
        return self._joined(self.columns.text)

    def _joined(self, names: list[str]) -> list[str]:
        """Join the columns `names` into one text for each number, starting with an empty one for padding."""
        cells = self.frame[names].astype("str").fillna("")
        for name in set(names) & set(self.columns.multi_valued):
            cells[name] = cells[name].str.replace(self.columns.multi_valued[name], ", ")
        return ["", *(". ".join(filter(None, row)) for row in cells.to_numpy().tolist())]


def _tokens(column: pd.Series, separator: str | None) -> pd.Series:
    """Return every non-empty value in the cells of `column`, each under the index of its cell."""
    tokens = column.dropna().astype("str")
    if separator:
        tokens = tokens.str.split(separator, regex=False).explode().astype("str")
    tokens = tokens.str.strip()
    return tokens[tokens != ""]


def _edges(column: pd.Series) -> list[float]:
    """Return the boundaries that divide the numbers in `column` into buckets of about equal counts."""
    numbers = column.dropna().to_numpy(float)
    starts = np.unique(numbers)
    if len(starts) > NUMERIC_BUCKETS:
        starts = np.unique(np.quantile(numbers, np.arange(NUMERIC_BUCKETS) / NUMERIC_BUCKETS, method="lower"))
    return starts[1:].tolist()
