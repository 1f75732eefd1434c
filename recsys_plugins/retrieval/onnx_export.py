"""Turn a model's user tower into ONNX, and check the result against the model."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from recsys_plugins.core.histories import Histories
from recsys_plugins.core.query import Query
from recsys_plugins.data.features import Feature, encode_typed
from recsys_plugins.errors import UserError
from recsys_plugins.models.trained import TrainedModel
from recsys_plugins.pipeline.directory import Directory
from recsys_plugins.retrieval.calibration import sample
from recsys_plugins.retrieval.towers import HISTORY_INPUT, OnnxTower, feature_input

_USERS_CHECKED = 50
_TOLERANCE = 1e-3  # of the vector's length


class _ForVisitors(torch.nn.Module):
    """Known users' vectors are computed ahead, so the tower only ever meets user 0."""

    def __init__(self, tower: torch.nn.Module) -> None:
        super().__init__()
        self.tower = deepcopy(tower).cpu()

    def forward(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        return self.tower(torch.zeros(1, dtype=torch.long), *inputs)


def export_tower(scorer: TrainedModel, directory: Directory, path: Path) -> None:
    """The model has `user_side(user, history, *codes)`, `user_side.history_length` and `feature_names`."""
    model, names = scorer.model, [feature.name for feature in directory.features]
    places = [names.index(name) for name in model.feature_names]
    # Only a feature with several values has a width that varies, and torch takes a width of 1 for fixed.
    varying = [bool(directory.features[place].separator) for place in places]
    widths = [model.user_side.history_length, *(1 + varies for varies in varying)]
    with _exporting(type(model).__name__):
        program = torch.onnx.export(
            _ForVisitors(model.user_side).eval(),
            ([torch.zeros((1, width), dtype=torch.long) for width in widths],),
            input_names=[HISTORY_INPUT, *map(feature_input, places)],
            dynamic_shapes=([{1: torch.export.Dim.DYNAMIC} if varies else None for varies in [False, *varying]],),
            verbose=False,
        )
    assert program is not None
    # The exporter notes each operation's source file and line, which would give away the paths of this machine.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.save(path)
    _check(OnnxTower(path, names), scorer, directory)


def _check(tower: OnnxTower, scorer: TrainedModel, directory: Directory) -> None:
    for user in sample(np.arange(1, directory.user_ids.size), _USERS_CHECKED):
        for query in _as_visitors(
            Query.of_users(np.array([user]), directory.histories, directory.codes), directory.features
        ):
            own = scorer.user_vectors(query).cpu().numpy()[0]
            if not np.linalg.norm(tower(query) - own) <= _TOLERANCE * np.linalg.norm(own):
                raise UserError(
                    f"The ONNX form of {type(scorer.model).__name__}'s user tower gives other vectors than the model. "
                    "user_vectors must return what user_side does, however much padding the history has."
                )


def _as_visitors(known: Query, features: list[Feature]) -> Iterator[Query]:
    """With everything, with features alone, and with one item alone."""
    visitor = replace(known, users=np.zeros(1, np.int64))
    yield visitor
    yield replace(visitor, history=Histories.single(known.history.items[:0]))
    yield replace(visitor, history=Histories.single(known.history.items[:1]), features=encode_typed(features, {}))


@contextmanager
def _exporting(model: str) -> Iterator[None]:
    """The exporter warns of things that a user can do nothing about, such as the absence of torchvision."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise UserError(
            f"{model}'s user_side cannot be turned into ONNX. Its forward must not branch on a tensor's values. {cause}"
        ) from error
    finally:
        logging.disable(logging.NOTSET)
