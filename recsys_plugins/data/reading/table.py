"""A table as read, which can say where each of its cells came from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from recsys_plugins.data.reading.names import plain
from recsys_plugins.errors import UserError

_SHOWN = 60
_RUNS, _RUN = 10, 200


@dataclass(frozen=True, eq=False)
class RawTable:
    """`frame` is indexed by row number, as a spreadsheet shows it. Cells from text files are still text."""

    name: str
    frame: pd.DataFrame
    scope: str  # where this table's settings are: "dataset" or "dataset.items"
    decimal: str | None = None
    header: bool | None = True  # None: the first row was taken for one, but might be data

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    @cached_property
    def sample(self) -> Self:
        """Runs of rows from all over the table, since a sorted table's first rows are all alike."""
        starts = range(0, len(self.frame) + 1, max(_RUN, len(self.frame) // _RUNS))
        return replace(self, frame=pd.concat(self.frame.iloc[start : start + _RUN] for start in starts))

    def listing(self) -> str:
        return f"Its columns are: {', '.join(repr(name[:_SHOWN]) for name in self.names[:_SHOWN])}."

    def preview(self) -> str:
        """The first rows, under their columns' names or positions."""
        return self.frame.head(3).to_string(index=False, max_cols=12, max_colwidth=26)

    def named(self, name: str) -> list[str]:
        """The columns of this name, in any case or punctuation unless one is spelt exactly so."""
        return [name] if name in self.names else [own for own in self.names if plain(own) == plain(name)]

    def find(self, name: str, setting: str) -> str:
        """The column that `setting` gives by name or by position."""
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
        return self if keep.all() else replace(self, frame=self.frame[keep])

    def refuse(self, column: str, bad: pd.Series, problem: str) -> None:
        """Stop at the first row where `bad` is true, if there is one."""
        if count := int(bad.sum()):
            place = int(bad.argmax())
            row, cell = self.frame.index[place], self.frame[column].iloc[place]
            value = "an empty cell" if pd.isna(cell) or cell == "" else repr(str(cell)[:_SHOWN])
            more = f" (and {count - 1:,} more)" if count > 1 else ""
            raise UserError(f"{self.name}, row {row}{more}, column '{column}': {value} {problem}")


def distinct_names(names: list[str]) -> list[str]:
    """A column without a name is called by its position, and a repeated name gets its position added."""
    distinct: dict[str, None] = {}
    for position, name in enumerate(names, start=1):
        name = name.strip() or str(position)
        distinct[f"{name} ({position})" if name in distinct else name] = None
    return list(distinct)
