"""A user tower, without torch."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from recsys_plugins.core.query import Query
from recsys_plugins.pipeline.scorers.vectors import Encoder

USER_INPUT = "user"
HISTORY_INPUT = "history"


def feature_input(place: int) -> str:
    """By the feature's place in the dataset, since its name could be anything."""
    return f"feature_{place}"


@dataclass(frozen=True, eq=False)
class OnnxEncoder(Encoder):
    """A graph that takes one user at a time. An input that the tower ignores may be missing from it.

    Attributes:
        onnx: The serialised graph.
        feature_names: All user features of the dataset, in order.
    """

    onnx: bytes
    feature_names: list[str]

    def vectors(self, query: Query) -> np.ndarray:
        if len(query) != 1:
            return np.concatenate([self.vectors(query.take(np.array([row]))) for row in range(len(query))])
        inputs = {key: query.features[name].astype(np.int64, copy=False) for key, name in self._features.items()}
        if USER_INPUT in self._shapes:
            inputs[USER_INPUT] = query.users.astype(np.int64, copy=False)
        if HISTORY_INPUT in self._shapes:
            inputs[HISTORY_INPUT] = query.history.latest(self._shapes[HISTORY_INPUT][1])
        return self._session.run(None, inputs)[0]

    @cached_property
    def _session(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        return onnxruntime.InferenceSession(self.onnx, options, providers=["CPUExecutionProvider"])

    @cached_property
    def _shapes(self) -> dict[str, list[int]]:
        return {given.name: given.shape for given in self._session.get_inputs()}

    @cached_property
    def _features(self) -> dict[str, str]:
        names = {feature_input(place): name for place, name in enumerate(self.feature_names)}
        return {key: name for key, name in names.items() if key in self._shapes}
