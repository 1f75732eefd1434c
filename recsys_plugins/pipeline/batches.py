"""Turn the lists of many users into Arrow tables."""

import numpy as np
import pyarrow as pa

from recsys_plugins.pipeline.listing import Slots
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.pipeline.sources import Source

_COLUMNS = {"user_id": "string", "item_id": "string", "rank": "int32", "score": "float32", "source": "string"}


class ListTables:
    """Converts lists of item numbers into tables of ids, with a row for each listed item.

    Attributes:
        schema: The tables' columns. The last one is `title` if the items have titles.
    """

    def __init__(self, snapshot: DataSnapshot) -> None:
        self._item_ids = pa.array(["", *snapshot.item_ids.index], pa.string())
        self._titles = [pa.array(snapshot.titles, pa.string())] if any(snapshot.titles) else []
        self._sources = pa.array([source.label for source in Source])
        self.schema = pa.schema(_COLUMNS | ({"title": "string"} if self._titles else {}))

    def of(self, user_ids: list[str], slots: Slots) -> pa.Table:
        """Return the table for these lists. `user_ids` names the user of each row of `slots`."""
        rows, places = np.nonzero(slots.items)
        items = slots.items[rows, places]
        columns = [
            pa.array(user_ids, pa.string()).take(rows),
            self._item_ids.take(items),
            places + 1,
            slots.scores[rows, places].astype(np.float32),
            self._sources.take(slots.sources[rows, places]),
            *(titles.take(items) for titles in self._titles),
        ]
        return pa.table(columns, schema=self.schema)
