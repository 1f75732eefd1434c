"""The table's figures, from RecBole's metric classes."""

from collections.abc import Sequence

import numpy as np
import torch
from recbole.evaluator import Evaluator
from recbole.evaluator.collector import DataStruct

from recsys_plugins.data.split import Stage
from recsys_plugins.evaluation.lists import Lists
from recsys_plugins.evaluation.metrics import DECIMALS, METRICS, stage_hits


def grade(lists: Lists, stage: Stage, cutoffs: Sequence[int]) -> dict[str, float]:
    """Our ranking stands in for RecBole's collector, which has no rule for ties and lets padding score."""
    collected = DataStruct()
    collected.set("rec.topk", torch.from_numpy(np.column_stack(stage_hits(lists, stage, max(cutoffs)))))
    evaluator = Evaluator({"metrics": list(METRICS), "topk": list(cutoffs), "metric_decimal_place": DECIMALS})
    return {name: float(value) for name, value in evaluator.evaluate(collected).items()}
