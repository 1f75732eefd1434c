"""The one door to RecBole. Every workaround for its faults is in this package."""

import numpy as np

from recsys_plugins.errors import require_recbole

require_recbole()

# RecBole's metrics and some of its models use these aliases, which NumPy 2 removed.
for _alias, _meaning in {"float": float, "int": int}.items():
    vars(np).setdefault(_alias, _meaning)
