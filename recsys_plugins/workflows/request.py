"""What `run`, `tune` and `sweep` are asked to work on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recsys_plugins.data.loading import Source


@dataclass(frozen=True, eq=False)
class Request:
    """None stands for what the caller left open, which a RecBole file among the `configs` may settle."""

    dataset: Source | None
    protocol: str | Path | None
    settings: Mapping[str, Any]
    seed: int | None
    configs: Sequence[Path | str]
