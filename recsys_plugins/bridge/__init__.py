"""Connects this package to RecBole. Every workaround for a fault of RecBole's is here.

"Stock" means RecBole's unmodified code, such as its Trainer or its built-in models.
"""

import numpy as np
from scipy import sparse

from recsys_plugins.errors import require_recbole

require_recbole()


def _set_cells(matrix: sparse.dok_matrix, cells: dict[tuple[int, int], float]) -> None:
    """Write `cells`, a mapping from (row, column) to value, into `matrix`."""
    rows, columns = np.array(list(cells)).reshape(-1, 2).T
    matrix[rows, columns] = list(cells.values())


# RecBole calls these names, which NumPy 2 and SciPy 1.13 removed. So do many models that were copied from RecBole's.
for _owner, _name, _replacement in [(np, "float", float), (np, "int", int), (sparse.dok_matrix, "_update", _set_cells)]:
    if _name not in vars(_owner):
        setattr(_owner, _name, _replacement)
