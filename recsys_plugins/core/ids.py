"""Translate between the ids in a dataset and the numbers that models use, and save tables under the ids."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Self
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recsys_plugins.storage import reading

_ROWS_AT_ONCE = 2**20
# No-break spaces become plain ones. Zero-width spaces, direction marks and byte order marks are removed.
_INVISIBLE = str.maketrans("\u00a0\u2007\u202f", "   ", "\u200b\u200e\u200f\u2060\ufeff")


def normal_spelling(text: str) -> str:
    """Remove the differences between texts that look the same, such as those that come from copying a web page.

    The result is in Unicode's form NFC, because macOS stores an accent as a separate character.
    """
    return text if text.isascii() else normalize("NFC", text.translate(_INVISIBLE))


@dataclass(frozen=True, eq=False)
class Ids:
    """A two-way map between the ids of all users, or of all items, and their numbers.

    Ids are text. Numbers start at 1, because 0 is padding, as in RecBole. Here 0 also stands for an unknown id.

    Attributes:
        index: The ids. The one at position `p` has the number `p + 1`.
    """

    index: pd.Index

    @classmethod
    def shuffled(cls, ids: pd.Series) -> Self:
        """Number the distinct values of `ids` in the order of their hashes.

        When two items have equal scores, the lower number is ranked first. The numbers must therefore depend neither on
        popularity nor on the order of a file's rows.
        """
        distinct = np.sort(np.asarray(ids.unique(), dtype=object))
        return cls(pd.Index(distinct[np.argsort(pd.util.hash_array(distinct), kind="stable")], dtype=object))

    def __len__(self) -> int:
        return len(self.index)

    @property
    def size(self) -> int:
        """The number of ids plus one for padding, which is the length of an array that is indexed by number."""
        return len(self) + 1

    def numbers(self, ids: pd.Series | Sequence[str]) -> np.ndarray:
        """Look up the numbers of several ids.

        Args:
            ids: The ids, spelt exactly as they are stored.

        Returns:
            An int32 array with the number of each id, or 0 where the id is unknown.
        """
        if isinstance(ids, pd.Series):
            codes, distinct = pd.factorize(ids, use_na_sentinel=False)
            return self.numbers(distinct.tolist())[codes]
        return np.fromiter(map(self.number_of.get, ids, repeat(0)), np.int32, len(ids))

    def number(self, id_: str) -> int:
        """Return the number of an id that a person typed, or 0 if it is unknown.

        Unlike `numbers`, it also finds an id that differs from the stored one only as `normal_spelling` describes.
        """
        return self.number_of.get(id_) or self.number_of.get(normal_spelling(id_), 0)

    @cached_property
    def number_of(self) -> dict[str, int]:
        """A dictionary from each id to its number."""
        return {id_: number for number, id_ in enumerate(self.index.tolist(), start=1)}

    def text(self, numbers: np.ndarray | Sequence[int]) -> list[str]:
        """Look up the ids of several numbers.

        Args:
            numbers: Numbers from 1. Padding has no id, and raises a ValueError.

        Returns:
            The id of each number.
        """
        return self.index.values[_positions(numbers)].tolist()

    def column(self, numbers: np.ndarray) -> pa.DictionaryArray:
        """Return the ids of `numbers` as a dictionary-encoded Arrow column.

        The dictionary holds only the ids that occur, because Parquet stores it again in every row group.
        """
        codes, distinct = pd.factorize(numbers)
        return pa.DictionaryArray.from_arrays(codes.astype(np.int32), self._strings.take(_positions(distinct)))

    def column_numbers(self, column: pa.DictionaryArray) -> np.ndarray:
        """Return the numbers of the ids in a dictionary-encoded Arrow column. This is the reverse of `column`."""
        codes, distinct = pd.factorize(column.indices.to_numpy())
        return self.numbers(column.dictionary.take(distinct).to_pylist())[codes]

    @cached_property
    def _strings(self) -> pa.Array:
        return pa.array(self.index, pa.string())

    def save(self, path: Path) -> None:
        """Write the ids to a Parquet file, in the order of their numbers."""
        pq.write_table(pa.table({"id": self._strings}), path)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that `save` wrote."""
        with reading(path):
            return cls(pd.Index(pq.ParquetFile(path).read()["id"].to_pylist(), dtype=object))


def _positions(numbers: np.ndarray | Sequence[int]) -> np.ndarray:
    """Return the position in `Ids.index` of each number."""
    positions = np.asarray(numbers, dtype=np.int32) - 1
    if (positions < 0).any():
        raise ValueError("Padding and FAISS's 'no result' have no id.")
    return positions


def write_rows(path: Path, blocks: Iterable[pd.DataFrame], users: Ids, items: Ids) -> None:
    """Save numbered rows as one Parquet file, with ids in place of the numbers.

    Args:
        path: The file to write.
        blocks: One or more tables with the same columns. `user` and `item` are saved as `user_id` and `item_id`.
        users: The ids of the user numbers.
        items: The ids of the item numbers.
    """
    with ExitStack() as stack:
        writer = None
        for rows in blocks:
            # An empty block is written too, so that a file without rows still has its columns.
            for start in range(0, max(len(rows), 1), _ROWS_AT_ONCE):
                block = rows.iloc[start : start + _ROWS_AT_ONCE]
                user_ids, item_ids = users.column(block["user"].to_numpy()), items.column(block["item"].to_numpy())
                others = {name: pa.array(block[name]) for name in block.columns.drop(["user", "item"])}
                table = pa.table({"user_id": user_ids, "item_id": item_ids, **others})
                writer = writer or stack.enter_context(_writer(path, table.schema))
                writer.write_table(table)
    pa.default_memory_pool().release_unused()  # Arrow would otherwise hold on to the memory that it has freed.


def _writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    # Times and scores rarely repeat, and trying a dictionary for them would take much of the time.
    repeating = [name for name in schema.names if name not in ("timestamp", "score")]
    # Without Arrow's schema in the file, other programs read the ids as text and not as categories.
    return pq.ParquetWriter(path, schema, use_dictionary=repeating, write_statistics=False, store_schema=False)


def read_blocks(path: Path, users: Ids, items: Ids) -> Iterator[pd.DataFrame]:
    """Read a file that `write_rows` saved, and yield its numbered rows in small blocks. There is at least one."""
    with reading(path):
        file = pq.ParquetFile(path, read_dictionary=["user_id", "item_id"])
        empty = pa.RecordBatch.from_pylist([], file.schema_arrow)
        for batch in file.iter_batches(_ROWS_AT_ONCE) if file.metadata.num_rows else [empty]:
            rows = batch.drop_columns(["user_id", "item_id"]).to_pandas()
            rows.insert(0, "user", users.column_numbers(batch["user_id"]))
            rows.insert(1, "item", items.column_numbers(batch["item_id"]))
            yield rows


def read_rows(path: Path, users: Ids, items: Ids) -> pd.DataFrame:
    """Read a file that `write_rows` saved, and return all its numbered rows as one table."""
    rows = pd.concat(read_blocks(path, users, items), ignore_index=True)
    pa.default_memory_pool().release_unused()
    return rows
