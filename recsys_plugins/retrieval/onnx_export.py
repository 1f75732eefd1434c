"""Turn a model's user tower into ONNX, and check the result against the model."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch

from recsys_plugins.bridge.devices import copy_to_device
from recsys_plugins.core.query import Query
from recsys_plugins.errors import UserError, require_extra
from recsys_plugins.models.base import TorchEncoder
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.scorers.onnx_encoder import HISTORY_INPUT, USER_INPUT, OnnxEncoder, feature_input
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.pipeline.sources import Source
from recsys_plugins.retrieval.calibration import sample

_USERS_CHECKED = 50
_TOLERANCE = 1e-3  # The error that is allowed, as a share of the vector's length.


class _TowerWithListInput(torch.nn.Module):
    """Wraps a tower to take its inputs as one list, which lets the exporter be told each input's variable sizes."""

    def __init__(self, tower: torch.nn.Module) -> None:
        super().__init__()
        self.tower = copy_to_device(tower, "cpu")

    def forward(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        return self.tower(*inputs)


def to_onnx(member: Member, encoder: TorchEncoder, snapshot: DataSnapshot) -> OnnxEncoder:
    """Convert the encoder's network to ONNX. Raise a UserError if the result gives other vectors than the model."""
    require_extra("serving", "onnx", "onnxruntime", "onnxscript")
    names = [feature.name for feature in snapshot.features]
    places = [names.index(name) for name in encoder.feature_names]
    # Only a multi-valued feature varies in width. Its example has a width of 2, since torch treats 1 as fixed.
    varying = [False, False, *(bool(snapshot.features[place].separator) for place in places)]
    shapes = [(1,), (1, encoder.network.history_length), *((1, 1 + varies) for varies in varying[2:])]
    with _exporting(member.name):
        program = torch.onnx.export(
            _TowerWithListInput(encoder.network).eval(),
            ([torch.zeros(shape, dtype=torch.long) for shape in shapes],),
            input_names=[USER_INPUT, HISTORY_INPUT, *map(feature_input, places)],
            dynamic_shapes=([{1: torch.export.Dim.DYNAMIC} if varies else None for varies in varying],),
            verbose=False,
        )
    assert program is not None
    # The exporter notes each operation's source file and line, which would give away the paths of this machine.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    converted = OnnxEncoder(program.model_proto.SerializeToString(), names)
    for query in _checked_queries(member, snapshot):
        expected = encoder.vectors(query)
        if not np.linalg.norm(converted.vectors(query) - expected) <= _TOLERANCE * np.linalg.norm(expected):
            raise UserError(
                f"The ONNX form of {member.name}'s user tower gives other vectors than the model. "
                "user_vectors must return what user_side does, however much padding the history has."
            )
    return converted


def _checked_queries(member: Member, snapshot: DataSnapshot) -> Iterator[Query]:
    """Yield the queries on which the ONNX form is compared with the model.

    Each sampled user is asked for as a known user, and as three visitors: one with the user's history and features, one
    with only the features, and one with only the first item.
    """
    anonymous = snapshot.query(np.zeros(1, np.int64))
    for user in sample(np.arange(1, snapshot.user_ids.size), _USERS_CHECKED):
        known = replace(member.scorer_query(snapshot.query(np.array([user]))), stored=None)
        first_item = known.history.between(np.array([0]), np.minimum(known.history.lengths, 1))
        visitors = [
            (known.history, known.features),
            (anonymous.history, known.features),
            (first_item, anonymous.features),
        ]
        for query in (known, *(Query(anonymous.users, *facts) for facts in visitors)):
            if member.sources(query)[0] != Source.POPULARITY:
                yield query


@contextmanager
def _exporting(model: str) -> Iterator[None]:
    """Turn the exporter's errors into a UserError, and silence its warnings, on which users cannot act."""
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
