"""Turn a model's user tower into ONNX, and check the result against the model."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch

from recsys_plugins.core.query import Query
from recsys_plugins.errors import UserError, require_extra
from recsys_plugins.models.base import TorchEncoder
from recsys_plugins.pipeline.members import Member
from recsys_plugins.pipeline.scorers.onnx_encoder import HISTORY_INPUT, USER_INPUT, OnnxEncoder, feature_input
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.pipeline.sources import Source
from recsys_plugins.retrieval.calibration import sample

_USERS_CHECKED = 50
_TOLERANCE = 1e-3  # of the vector's length


class _Listed(torch.nn.Module):
    """Takes the inputs as one list, which lets the exporter give each its own shape."""

    def __init__(self, tower: torch.nn.Module) -> None:
        super().__init__()
        self.tower = deepcopy(tower).cpu()

    def forward(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        return self.tower(*inputs)


def to_onnx(member: Member, encoder: TorchEncoder, snapshot: DataSnapshot) -> OnnxEncoder:
    require_extra("serving", "onnx", "onnxruntime", "onnxscript")
    names = [feature.name for feature in snapshot.features]
    places = [names.index(name) for name in encoder.feature_names]
    # Only a feature with several values has a width that varies, and torch takes a width of 1 for fixed.
    varying = [False, False, *(bool(snapshot.features[place].separator) for place in places)]
    shapes = [(1,), (1, encoder.network.history_length), *((1, 1 + varies) for varies in varying[2:])]
    with _exporting(member.name):
        program = torch.onnx.export(
            _Listed(encoder.network).eval(),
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
        own = encoder.vectors(query)
        if not np.linalg.norm(converted.vectors(query) - own) <= _TOLERANCE * np.linalg.norm(own):
            raise UserError(
                f"The ONNX form of {member.name}'s user tower gives other vectors than the model. "
                "user_vectors must return what user_side does, however much padding the history has."
            )
    return converted


def _checked_queries(member: Member, snapshot: DataSnapshot) -> Iterator[Query]:
    """Some users as themselves and as visitors: with everything, with features alone, and with one item alone."""
    nobody = snapshot.query(np.zeros(1, np.int64))
    for user in sample(np.arange(1, snapshot.user_ids.size), _USERS_CHECKED):
        known = replace(member.scorer_query(snapshot.query(np.array([user]))), stored=None)
        first_item = known.history.between(np.array([0]), np.array([1]))
        visitors = [(known.history, known.features), (nobody.history, known.features), (first_item, nobody.features)]
        for query in (known, *(Query(nobody.users, *facts) for facts in visitors)):
            if member.sources(query)[0] != Source.POPULARITY:
                yield query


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
