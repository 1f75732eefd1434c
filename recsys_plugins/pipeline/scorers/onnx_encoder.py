"""An encoder that runs a model's user tower with ONNX Runtime, so that serving needs no torch."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from recsys_plugins.core.query import Query
from recsys_plugins.pipeline.scorers.vectors import Encoder

USER_INPUT = "user"
HISTORY_INPUT = "history"


def feature_input(place: int) -> str:
    """Name the graph's input for a feature by its position, because ONNX may not accept the feature's name."""
    return f"feature_{place}"


@dataclass(frozen=True, eq=False)
class OnnxEncoder(Encoder):
    """Computes user vectors with an ONNX graph, one user at a time. The graph may lack inputs that it does not use.

    Attributes:
        onnx: The serialised graph.
        feature_names: The names of all the dataset's user features, in order.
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
        """Maps the name of each of the graph's inputs to its shape."""
        return {given.name: given.shape for given in self._session.get_inputs()}

    @cached_property
    def _features(self) -> dict[str, str]:
        """Maps each of the graph's feature inputs to the name of its feature."""
        names = {feature_input(place): name for place, name in enumerate(self.feature_names)}
        return {key: name for key, name in names.items() if key in self._shapes}
