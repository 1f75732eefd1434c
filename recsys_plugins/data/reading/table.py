"""A table before its values are checked, which can name the file and row of any cell in an error message."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from recsys_plugins.data.features import FeatureColumns
from recsys_plugins.data.names import plain
from recsys_plugins.errors import UserError

_SHOWN = 60  # A message shows at most this many columns, and this many characters of a name or cell.
_STRETCHES, _STRETCH_ROWS = 10, 200


@dataclass(frozen=True, eq=False)
class RawTable:
    """A table as it was read from a file or a DataFrame.

    Attributes:
        name: What messages call the table, which is usually its path.
        frame: The cells, indexed by the row number that a spreadsheet would show. Cells from text files are still text.
        scope: The prefix of this table's settings, such as "dataset" or "dataset.items".
        decimal: The decimal mark, if the user named one.
        header: Whether the table has a header. None if its first row was taken as the header but might be data.
        default_features: For a published file, the columns to use as features unless the user lists others.
        unrated: For a published file, the rating that stands for none.
    """

    name: str
    frame: pd.DataFrame
    scope: str
    decimal: str | None = None
    header: bool | None = True
    default_features: FeatureColumns | None = None
    unrated: float | None = None

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return list(self.frame.columns)

    @cached_property
    def sample(self) -> Self:
        """A few stretches of rows from all over the table. The first rows alone would be too alike if it is sorted."""
        starts = range(0, len(self.frame) + 1, max(_STRETCH_ROWS, len(self.frame) // _STRETCHES))
        return replace(self, frame=pd.concat(self.frame.iloc[start : start + _STRETCH_ROWS] for start in starts))

    def listing(self) -> str:
        """Return a sentence that lists the columns, for an error message."""
        return f"Its columns are: {', '.join(repr(name[:_SHOWN]) for name in self.names[:_SHOWN])}."

    def preview(self) -> str:
        """Return the first rows as text, for an error message."""
        return self.frame.head(3).to_string(index=False, max_cols=12, max_colwidth=26)

    def named(self, name: str) -> list[str]:
        """Return the column with exactly this name or, failing that, all that differ only in case or punctuation."""
        return [name] if name in self.names else [column for column in self.names if plain(column) == plain(name)]

    def find(self, name: str, setting: str) -> str:
        """Return the column that `name` gives by name or position. The error message refers to the key `setting`."""
        if len(found := self.named(name)) == 1:
            return found[0]
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            if self.header is None:
                raise UserError(
                    f"The first row of {self.name} could be column names or data. "
                    f"Say which with --set {self.scope}.header=true or --set {self.scope}.header=false."
                )
            return self.names[int(name) - 1]
        counting = " Positions count from 1." if name.isdecimal() else ""
        raise UserError(f"{self.name} has no column '{name}', which {setting} asks for. {self.listing()}{counting}")

    def where(self, keep: pd.Series | np.ndarray) -> Self:
        """Return the table with only the rows that the mask `keep` marks."""
        return self if keep.all() else replace(self, frame=self.frame[keep])

    def refuse(self, column: str, bad: pd.Series, problem: str) -> None:
        """Raise a UserError that quotes the first `bad` cell of `column` and states its `problem`, if any is bad."""
        if count := int(bad.sum()):
            place = int(bad.argmax())
            row, cell = self.frame.index[place], self.frame[column].iloc[place]
            value = "an empty cell" if pd.isna(cell) or cell == "" else repr(str(cell)[:_SHOWN])
            more = f" (and {count - 1:,} more)" if count > 1 else ""
            raise UserError(f"{self.name}, row {row}{more}, column '{column}': {value} {problem}")


def distinct_names(names: list[str]) -> list[str]:
    """Make column names unique. An empty name becomes the column's position, and a repeated one gets it appended."""
    distinct: dict[str, None] = {}
    for position, name in enumerate(names, start=1):
        name = name.strip() or str(position)
        distinct[f"{name} ({position})" if name in distinct else name] = None
    return list(distinct)
