"""The one door to RecBole. Every workaround for its faults is in this package."""

import numpy as np
from scipy import sparse

from recsys_plugins.errors import require_recbole

require_recbole()


def _set_cells(matrix: sparse.dok_matrix, cells: dict[tuple[int, int], float]) -> None:
    rows, columns = np.array(list(cells)).reshape(-1, 2).T
    matrix[rows, columns] = list(cells.values())


# RecBole calls these names, which NumPy 2 and SciPy 1.13 removed. So do the many models that started as its copies.
for _owner, _name, _meaning in [(np, "float", float), (np, "int", int), (sparse.dok_matrix, "_update", _set_cells)]:
    if _name not in vars(_owner):
        setattr(_owner, _name, _meaning)
