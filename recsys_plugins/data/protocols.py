"""How data is split and ranked."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from recsys_plugins.errors import unknown
from recsys_plugins.settings import (
    DEFAULT_K,
    DEFAULT_SEED,
    MAX_SEED,
    CommaList,
    Settings,
    merge,
    read_yaml,
    validate,
)

DEFAULT_PROTOCOL = "loo"
MAX_DEPTH = 10_000
_FRACTION = 0.1

Depth = Annotated[int, Field(ge=1, le=MAX_DEPTH)]


class Protocol(Settings):
    name: str
    split: Literal["leave-one-out", "random", "time", "cold-users", "cold-items"] = "leave-one-out"
    hold_out: Literal["last", "highest-rated"] = "last"  # leave-one-out only
    ties: Literal["seeded", "file"] = Field(
        "seeded", description="The order of a user's rows of equal time. With `file` and no times, row order is time."
    )
    valid_fraction: float = Field(_FRACTION, gt=0, lt=1)
    test_fraction: float = Field(_FRACTION, gt=0, lt=1)
    known_items: NonNegativeInt = 0  # cold-users only
    min_rating: float | None = None
    liked_rating: float | None = None  # for rating models; by default 4 of 5, 7 of 10
    negatives: NonNegativeInt = 0  # 0 ranks the whole catalogue
    refit: bool = False
    topk: Annotated[list[Depth], CommaList, Field(min_length=1)] = [DEFAULT_K]
    depth: Depth = 100
    seed: int = Field(DEFAULT_SEED, ge=0, le=MAX_SEED)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.valid_fraction + self.test_fraction >= 1:
            raise ValueError("valid_fraction and test_fraction leave nothing to train on")
        if self.known_items and self.split != "cold-users":
            raise ValueError("known_items belongs to the cold-users protocol")
        if self.hold_out != "last" and self.split != "leave-one-out":
            raise ValueError("hold_out belongs to leave-one-out protocols")
        if self.split == "leave-one-out" and {self.valid_fraction, self.test_fraction} != {_FRACTION}:
            raise ValueError("leave-one-out holds out one row, not a fraction. Use the ratio or time protocol")
        return self

    @property
    def lead_k(self) -> int:
        return DEFAULT_K if DEFAULT_K in self.topk else self.topk[0]

    @property
    def lead_metric(self) -> str:
        """What early stopping, tuning and significance tests look at."""
        return f"ndcg@{self.lead_k}"

    @property
    def list_depth(self) -> int:
        return max(self.depth, *self.topk)


PRESETS: dict[str, dict[str, Any]] = {
    "loo": {},
    "ratio": {"split": "random", "min_rating": 3},
    "ncf": {"negatives": 99, "refit": True},
    "time": {"split": "time"},
    "ratings": {"split": "random", "refit": True},
    "cold-users": {"split": "cold-users", "test_fraction": 0.2},
    "cold-items": {"split": "cold-items"},
}


def load_protocol(name: str | Path, overrides: Mapping[str, Any]) -> Protocol:
    """A preset, or a YAML file of `Protocol`'s keys."""
    if (preset := str(name).lower()) in PRESETS:
        values = {"name": preset, **PRESETS[preset]}
    elif Path(name).is_file():
        values = {"name": Path(name).stem, **read_yaml(Path(name))}
    else:
        raise unknown("protocol or file", str(name), PRESETS)
    return validate(Protocol, merge(values, overrides), "protocol")
