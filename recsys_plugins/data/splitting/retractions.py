"""Find the rows that a later return or dislike undoes."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from recsys_plugins.data.ordering import pair_keys
from recsys_plugins.data.splitters.base import PARTS

NEVER = len(PARTS)
# A return is compared with this many of the latest purchases to find one of the same quantity.
_PURCHASES_COMPARED = 100
_ROUNDING = 1e-9


@dataclass
class _Purchase:
    """A row's position, its part, and how many of its units have not been returned."""

    row: int
    part: int
    units: float


def undone_rows(rows: pd.DataFrame, retractions: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Match returns and dislikes with the rows of their pair that are not later.

    A dislike undoes all of those rows. A return takes back the latest purchase of the same quantity or, if there is
    none, units of the latest purchases. A purchase is undone once all its units are back.

    Args:
        rows: Numbered rows with their `part`. If there are returns, `units` says how many units each row bought.
        retractions: Numbered returns and dislikes, as `Data` describes them, with the `part` in whose time they fall.

    Returns:
        For each row, the part in whose time it is undone, or `NEVER`; and its units that came back within its own part.
    """
    undone, units_back = np.full(len(rows), NEVER, np.int8), np.zeros(len(rows), np.float32)
    if retractions.empty:
        return undone, units_back
    affected = np.flatnonzero(pd.Series(pair_keys(rows)).isin(pair_keys(retractions)))
    both = pd.concat([rows.iloc[affected].assign(row=affected, retracts=False), retractions.assign(retracts=True)])
    both = both.assign(pair=pair_keys(both), units=both.get("units", 0), row=both["row"].fillna(-1).astype(int))
    # Sorting by every column that matters keeps the order of the file from changing the result.
    keys = [name for name in ("pair", "timestamp", "retracts", "part", "units", "returned", "value") if name in both]
    columns = both.sort_values(keys)[["pair", "row", "part", "units", "returned"]]
    current_pair = None
    for pair, row, part, units, returned in columns.itertuples(index=False):
        if pair != current_pair:
            current_pair, earlier_rows, purchases = pair, list[int](), list[_Purchase]()
        if row >= 0:
            earlier_rows.append(row)
            purchases += [_Purchase(row, part, units)] if units > 0 else []
        elif np.isnan(returned):
            undone[earlier_rows] = np.minimum(undone[earlier_rows], part)
            earlier_rows, purchases = [], []
        while purchases and returned > _ROUNDING:
            purchase = purchases[place := _purchase_to_take_back(purchases, returned)]
            taken = min(purchase.units, returned)
            purchase.units, returned = purchase.units - taken, returned - taken
            units_back[purchase.row] += taken if part <= purchase.part else 0
            if purchase.units <= _ROUNDING:
                undone[purchases.pop(place).row] = part
    return undone, units_back


def _purchase_to_take_back(purchases: list[_Purchase], units: float) -> int:
    """Return the position of the latest purchase of exactly so many `units`, or else that of the latest purchase."""
    latest = islice(reversed(range(len(purchases))), _PURCHASES_COMPARED)
    return next((place for place in latest if purchases[place].units == units), -1)
