"""Grow the trees of a boosted mix on validation targets."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import sparse

from recsys_plugins.core.lists import Lists
from recsys_plugins.data.task import Task
from recsys_plugins.evaluation.metrics import find_hits
from recsys_plugins.pipeline.mixers import trees
from recsys_plugins.pipeline.mixers.boosted import ROWS_AT_ONCE, Ranker, as_table, prior
from recsys_plugins.pipeline.mixers.context import Context
from recsys_plugins.pipeline.mixers.features import AGREEMENT, Candidates
from recsys_plugins.settings import DEFAULT_SEED
from recsys_plugins.storage import fingerprint

DEPTH = 50
# These two bound the time and memory of a fit, whatever the size of the data.
MAX_USERS = 20_000
MISSES_PER_USER = 50
# All users of one period share its promotions and holidays, which the trees learn and folds of users cannot show.
# There, a pull towards the strongest member gives up some gain for much smaller losses. See benchmarks/backtest.py.
PERIOD_ANCHOR = 1.0

PARAMETERS = {
    "objective": "lambdarank",
    "num_iterations": 60,
    "learning_rate": 0.12,
    "num_leaves": 8,
    "min_data_in_leaf": 100,
    "lambda_l2": 10,
    "max_bin": 63,
    "feature_fraction": 0.7,
    "seed": DEFAULT_SEED,
    "deterministic": True,
    "force_row_wise": True,
    "num_threads": 1,
    "verbosity": -1,
}


class Examples:
    """Each row's hits among its candidates and a sample of its misses, with their features."""

    def __init__(
        self, lists: Mapping[str, Lists], targets: sparse.csr_matrix, context: Context, depth: int, task: Task
    ) -> None:
        self._repeats, self._by_period = task.repeats, task.grades == "period"
        self._names: list[str] = []
        rng, blocks = np.random.default_rng(DEFAULT_SEED), []
        # User numbers follow a hash of the id, so the first rows are a sample.
        for rows in np.array_split(np.arange(n := min(targets.shape[0], MAX_USERS)), n // ROWS_AT_ONCE + 1):
            offers = {model: own.take(rows) for model, own in lists.items()}
            candidates = Candidates.of(offers, depth, depth, context.take(rows))
            items = candidates.pool.items
            hit = find_hits(items, targets[rows], items.shape[1])[0].take(candidates.cells)
            hits, offered = (np.bincount(candidates.rows, own, len(rows))[candidates.rows] for own in (hit, None))
            kept = hit | ((hits > 0) & (rng.random(len(hit)) * offered < MISSES_PER_USER))
            features = replace(candidates, cells=candidates.cells[kept]).features(self._repeats, self._by_period)
            self._names = list(features)
            blocks.append((as_table(features, self._names), hit[kept], rows[candidates.rows[kept]]))
        self._table, self._hit, self._rows = map(np.concatenate, zip(*blocks, strict=True))

    def fit(self, rows: np.ndarray) -> Ranker | None:
        """On the rows in the mask `rows`. None if they leave nothing to learn."""
        if not (chosen := rows[self._rows]).any():
            return None
        table = self._table[chosen]
        text, gains = trees.grow(
            PARAMETERS,
            data=table,
            label=self._hit[chosen],
            group=np.unique(self._rows[chosen], return_counts=True)[1],
            init_score=prior(table[:, self._names.index(AGREEMENT)]),
        )
        shares = (np.array(gains) / (sum(gains) or 1)).round(4).tolist()
        return Ranker(
            importances=dict(zip(self._names, shares, strict=True)),
            repeats=self._repeats,
            by_period=self._by_period,
            anchor=PERIOD_ANCHOR * self._by_period,
            digest=fingerprint(self._names, text),
            trees=text,
        )
