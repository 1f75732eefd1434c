"""The table's figures, from RecBole's metric classes."""

from collections.abc import Sequence

import numpy as np
import torch
from recbole.evaluator import Evaluator
from recbole.evaluator.collector import DataStruct

from recsys_plugins.core.lists import Lists
from recsys_plugins.data.split import Stage
from recsys_plugins.evaluation.metrics import DECIMALS, METRICS, stage_hits


def grade(lists: Lists, stage: Stage, cutoffs: Sequence[int]) -> dict[str, float]:
    """Our ranking stands in for RecBole's collector, which has no rule for ties and lets padding score."""
    outcomes = np.column_stack(stage_hits(lists, stage, max(cutoffs)))
    # The classes loop over their rows, so each distinct outcome is graded once and then dealt out to its users.
    _, distinct, of_user = np.unique(
        outcomes.view(f"V{outcomes[0].nbytes}")[:, 0], return_index=True, return_inverse=True
    )
    collected = DataStruct()
    collected.set("rec.topk", torch.from_numpy(outcomes[distinct]))
    evaluator = Evaluator({"metrics": list(METRICS), "topk": list(cutoffs), "metric_decimal_place": DECIMALS})
    for metric in evaluator.metric_class.values():
        metric.topk_result = lambda name, values, average=metric.topk_result: average(name, values[of_user])
    return {name: float(value) for name, value in evaluator.evaluate(collected).items()}
