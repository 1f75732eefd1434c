"""Move a model to another device, including what `Module.to` leaves behind."""

from copy import deepcopy
from typing import Any

import torch
from recbole.data.interaction import Interaction

from recsys_plugins.bridge.config import Config


def copy_to_device(model: torch.nn.Module, device: str) -> torch.nn.Module:
    """Return a copy of `model` that runs on `device`.

    `Module.to` moves only parameters and buffers. RecBole's models also keep the device itself, tables of features and
    layers in plain attributes and dictionaries, and use them in `forward`.
    """
    target, visited = torch.device(device), set[int]()

    def move(value: Any) -> Any:
        if isinstance(value, torch.device):
            return target
        if isinstance(value, torch.Tensor | Interaction):
            # A parameter is moved by its module, which keeps it a parameter.
            return value if isinstance(value, torch.nn.Parameter) else value.to(target)
        if type(value) in (list, tuple):
            return type(value)(map(move, value))
        if isinstance(value, torch.nn.Module | Config | dict) and id(value) not in visited:
            visited.add(id(value))
            members = value if isinstance(value, dict) else vars(value)
            members.update({name: move(member) for name, member in members.items()})
            if isinstance(value, torch.nn.Module):
                value.to(target)
        return value

    return move(deepcopy(model))
