"""A visitor's vector, without torch."""

from pathlib import Path

import numpy as np
import onnxruntime

from recsys_plugins.core.query import Query

HISTORY_INPUT = "history"


def feature_input(place: int) -> str:
    """By the feature's place in the dataset, since its name could be anything."""
    return f"feature_{place}"


class OnnxTower:
    """The user tower for one visitor. An input that the tower ignores may be missing from its graph."""

    def __init__(self, path: Path, feature_names: list[str]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        widths = {given.name: given.shape[1] for given in self.session.get_inputs()}
        self.history_length = widths.get(HISTORY_INPUT, 0)
        self.features = {key: name for at, name in enumerate(feature_names) if (key := feature_input(at)) in widths}

    def __call__(self, query: Query) -> np.ndarray:
        inputs = {key: query.features[name].astype(np.int64, copy=False) for key, name in self.features.items()}
        if self.history_length:
            latest = query.history.items[-self.history_length :]
            inputs[HISTORY_INPUT] = history = np.zeros((1, self.history_length), np.int64)
            history[0, self.history_length - len(latest) :] = latest
        return self.session.run(None, inputs)[0][0]
