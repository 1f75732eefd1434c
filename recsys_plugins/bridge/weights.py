"""A model's learnt state as plain arrays, in place of RecBole's pickled checkpoints."""

import json
from typing import Any

import numpy as np
import torch
from scipy import sparse

from recsys_plugins.errors import UserError

Weights = dict[str, np.ndarray]

_CSR_PARTS = ("data", "indices", "indptr", "shape")


class Solved:
    """A mixin for a RecBole model that is fitted by its constructor.

    The model's attributes are saved as its weights, so that it can be reopened without running the constructor again.
    """

    def other_parameter(self) -> dict[str, Any]:
        rebuilt = ("training", "logger", "device", "capabilities", "other_parameter_name")
        return {name: value for name, value in vars(self).items() if name[0] != "_" and name not in rebuilt}

    def state_dict(self) -> dict[str, torch.Tensor]:
        """Return no tensors, because such a model's only parameter is a placeholder."""
        return {}


def capture(model: Any, copy: bool = True) -> Weights:
    """Return the model's state dict and the attributes named in its `other_parameter_name` as NumPy arrays.

    Each key has the form `kind/name`, where the kind tells `restore` which type to rebuild. With `copy=False`, the
    arrays may share memory with the model.
    """
    weights = {f"state/{name}": _array(tensor) for name, tensor in model.state_dict().items()}
    for name, value in model.other_parameter().items():
        if isinstance(value, torch.nn.Module):
            continue  # its weights are in the state dict
        if isinstance(value, torch.Tensor):
            weights[f"tensor/{name}"] = _array(value)
        elif isinstance(value, np.ndarray):
            weights[f"{'matrix' if isinstance(value, np.matrix) else 'array'}/{name}"] = np.asarray(value)
        elif sparse.issparse(value):
            matrix = value.tocsr()
            weights |= {f"csr.{part}/{name}": np.asarray(getattr(matrix, part)) for part in _CSR_PARTS}
        else:
            text = json.dumps(value, default=lambda number: number.item())
            weights[f"json/{name}"] = np.frombuffer(text.encode(), np.uint8)
    return {key: np.array(array, order="C", copy=copy or None) for key, array in weights.items()}


def restore(model: Any, weights: Weights) -> None:
    """Load weights that `capture` returned into `model`."""
    state, others = {}, dict[str, Any]()
    for key, array in weights.items():
        kind, name = key.split("/", 1)
        match kind:
            case "state":
                state[name] = torch.from_numpy(array)
            case "tensor":
                others[name] = torch.tensor(array, device=model.device)
            case "array":
                others[name] = array
            case "matrix":
                others[name] = np.asmatrix(array)
            case "json":
                others[name] = json.loads(array.tobytes())
            case "csr.data":
                data, indices, indptr, shape = (weights[f"csr.{part}/{name}"] for part in _CSR_PARTS)
                others[name] = sparse.csr_matrix((data, indices, indptr), tuple(shape))
    try:
        model.load_state_dict(state)
    except RuntimeError:
        name = type(model).__name__
        raise UserError(f"The saved weights no longer fit {name}, whose code has changed. Train it again.") from None
    model.load_other_parameter(others)


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()
