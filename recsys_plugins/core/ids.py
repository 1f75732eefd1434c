"""Users' own ids and the numbers that stand for them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat
from pathlib import Path
from typing import Self
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from recsys_plugins.storage import reading

_ROWS_AT_ONCE = 2**18


@dataclass(frozen=True, eq=False)
class Ids:
    """Numbers start at 1. As in RecBole, 0 is padding; here it also stands for an unknown id."""

    index: pd.Index

    @classmethod
    def shuffled(cls, ids: pd.Series) -> Self:
        """Number the distinct ids in the order of their hashes.

        Ranking gives ties to the lower number, so numbers must not follow popularity or row order.
        """
        distinct = np.sort(np.asarray(ids.unique(), dtype=object))
        return cls(pd.Index(distinct[np.argsort(pd.util.hash_array(distinct), kind="stable")], dtype=object))

    def __len__(self) -> int:
        return len(self.index)

    @property
    def size(self) -> int:
        """The length of an array that is indexed by number."""
        return len(self) + 1

    def numbers(self, ids: pd.Series | Sequence[str]) -> np.ndarray:
        if isinstance(ids, pd.Series):
            codes, distinct = pd.factorize(ids, use_na_sentinel=False)
            return self.numbers(distinct.tolist())[codes]
        return np.fromiter(map(self.number_of.get, ids, repeat(0)), np.int32, len(ids))

    def number(self, id_: str) -> int:
        """Of an id that someone typed, which may be in another Unicode composition than the stored one."""
        return self.number_of.get(id_) or self.number_of.get(normalize("NFC", id_), 0)

    @cached_property
    def number_of(self) -> dict[str, int]:
        return {id_: number for number, id_ in enumerate(self.index.tolist(), start=1)}

    def text(self, numbers: np.ndarray | Sequence[int]) -> list[str]:
        return self.index.values[_positions(numbers)].tolist()

    def column(self, numbers: np.ndarray) -> pa.DictionaryArray:
        """Ids as a table column, with one string for each that occurs. Parquet repeats these in every block."""
        codes, distinct = pd.factorize(numbers)
        return pa.DictionaryArray.from_arrays(codes.astype(np.int32), self._strings.take(_positions(distinct)))

    def column_numbers(self, column: pa.DictionaryArray) -> np.ndarray:
        """The reverse of `column`. Only the ids that occur are looked up, however many the dictionary holds."""
        codes, distinct = pd.factorize(column.indices.to_numpy())
        return self.numbers(column.dictionary.take(distinct).to_pylist())[codes]

    @cached_property
    def _strings(self) -> pa.Array:
        return pa.array(self.index, pa.string())

    def save(self, path: Path) -> None:
        pq.write_table(pa.table({"id": self._strings}), path)

    @classmethod
    def load(cls, path: Path) -> Self:
        with reading(path):
            return cls(pd.Index(pq.ParquetFile(path).read()["id"].to_pylist(), dtype=object))


def _positions(numbers: np.ndarray | Sequence[int]) -> np.ndarray:
    positions = np.asarray(numbers, dtype=np.int32) - 1
    if (positions < 0).any():
        raise ValueError("Padding and FAISS's 'no result' have no id.")
    return positions


def write_rows(path: Path, blocks: Iterable[pd.DataFrame], users: Ids, items: Ids) -> None:
    """Save one or more blocks of rows with `user` and `item` numbers, and `user_id` and `item_id` in their place."""
    with ExitStack() as stack:
        writer = None
        for rows in chain.from_iterable(map(_bounded, blocks)):
            columns = {
                "user_id": users.column(rows["user"].to_numpy()),
                "item_id": items.column(rows["item"].to_numpy()),
                **{name: pa.array(rows[name]) for name in rows.columns.drop(["user", "item"])},
            }
            table = pa.table(columns)
            # Without the stored schema, other programs read the ids as plain text.
            writer = writer or stack.enter_context(pq.ParquetWriter(path, table.schema, store_schema=False))
            writer.write_table(table)
    pa.default_memory_pool().release_unused()  # Arrow would keep what it has freed


def _bounded(rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """In one or more blocks."""
    return (rows.iloc[start : start + _ROWS_AT_ONCE] for start in range(0, max(len(rows), 1), _ROWS_AT_ONCE))


def read_blocks(path: Path, users: Ids, items: Ids) -> Iterator[pd.DataFrame]:
    """What `write_rows` saved, in one or more blocks of bounded size."""
    with reading(path):
        file = pq.ParquetFile(path, read_dictionary=["user_id", "item_id"])
        empty = pa.RecordBatch.from_pylist([], file.schema_arrow)
        for batch in file.iter_batches(_ROWS_AT_ONCE) if file.metadata.num_rows else [empty]:
            rows = batch.drop_columns(["user_id", "item_id"]).to_pandas()
            rows.insert(0, "user", users.column_numbers(batch["user_id"]))
            rows.insert(1, "item", items.column_numbers(batch["item_id"]))
            yield rows


def read_rows(path: Path, users: Ids, items: Ids) -> pd.DataFrame:
    """What `write_rows` saved, as one table."""
    rows = pd.concat(read_blocks(path, users, items), ignore_index=True)
    pa.default_memory_pool().release_unused()
    return rows
