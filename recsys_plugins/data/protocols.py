"""How data is split and ranked."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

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
CUTS = ("valid_from", "test_from", "test_until")

Depth = Annotated[int, Field(ge=1, le=MAX_DEPTH)]


def _as_cut(value: Any) -> Any:
    """A date becomes ISO text in UTC. A number stays one, for data whose times are numbers."""
    if not isinstance(value, str | date):
        return value
    if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text := str(value).strip()):
        return float(text) if "." in text else int(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("write a date with the year first, like 2011-11-01 or 2011-11-01T18:30") from None
    if moment.tzinfo:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return moment.isoformat().removesuffix("T00:00:00")


Cut = Annotated[int | float | str | None, BeforeValidator(_as_cut)]


class Protocol(Settings):
    """The settings under `protocol.`, which docs/protocols.md explains."""

    name: str = Field(description="What tables call the protocol.")
    split: Literal["leave-one-out", "random", "time", "cold-users", "cold-items"] = Field(
        "leave-one-out", description="How rows are dealt to training, validation and test."
    )
    hold_out: Literal["last", "last-basket", "highest-rated"] = Field(
        "last", description="What leave-one-out holds out of each user's rows."
    )
    ties: Literal["seeded", "file"] = Field(
        "seeded", description="The order of a user's rows of equal time. With `file` and no times, row order is time."
    )
    repeats: bool = Field(False, description="Keep every event, so that targets and lists may hold a user's own items.")
    exclude_self: bool = Field(False, description="Where users and items are the same people: list nobody to themself.")
    valid_fraction: float = Field(_FRACTION, gt=0, lt=1, description="The share that is held out for validation.")
    test_fraction: float = Field(_FRACTION, gt=0, lt=1, description="The share that is held out for test.")
    valid_from: Cut = Field(None, description="In a split by time: when validation starts, in place of its fraction.")
    test_from: Cut = Field(None, description="In a split by time: when test starts, in place of its fraction.")
    test_until: Cut = Field(None, description="In a split by time: rows from this time on are left out.")
    known_items: NonNegativeInt = Field(0, description="How many of a cold user's latest events a model is shown.")
    min_rating: float | None = Field(None, description="Lower ratings are dropped. A row without a rating stays.")
    liked_rating: float | None = Field(
        None, description="The lowest rating that a rating model counts as liked. By default 4 of 5, or 7 of 10."
    )
    negatives: NonNegativeInt = Field(0, description="Rank targets among this many other items; 0 ranks among all.")
    refit: bool | None = Field(
        None, description="Train again with the validation rows before test. By default, where rivals would know them."
    )
    topk: Annotated[list[Depth], CommaList] = Field([DEFAULT_K], min_length=1, description="The metrics' cut-offs.")
    valid_metric: Annotated[str, BeforeValidator(lambda name: str(name).lower())] | None = Field(
        None,
        pattern=r"^[a-z_]+@[0-9]+$",
        description="What early stopping, tuning and tests look at, such as `recall@20`. By default NDCG.",
    )
    depth: Depth = Field(100, description="The length of the saved lists.")
    seed: int = Field(DEFAULT_SEED, ge=0, le=MAX_SEED, description="The seed of the split, which is not the models'.")

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.valid_fraction + self.test_fraction >= 1:
            raise ValueError("valid_fraction and test_fraction leave nothing to train on")
        if self.lead_k not in self.topk:
            raise ValueError(f"valid_metric needs its cut-off, {self.lead_k}, in topk")
        if self.known_items and self.split != "cold-users":
            raise ValueError("known_items belongs to the cold-users protocol")
        if self.hold_out != "last" and self.split != "leave-one-out":
            raise ValueError("hold_out belongs to leave-one-out protocols")
        if self.split == "leave-one-out" and {self.valid_fraction, self.test_fraction} != {_FRACTION}:
            raise ValueError("leave-one-out holds out one row, not a fraction. Use the ratio or time protocol")
        if self.repeats and (self.split in ("random", "cold-items") or self.hold_out == "highest-rated"):
            raise ValueError(
                "repeats needs a split that follows time, or later events would give a target away. "
                "Use the next-basket, time or loo protocol"
            )
        return self

    @model_validator(mode="after")
    def _cuts_fit_together(self) -> Self:
        if self.cuts and self.split != "time":
            raise ValueError(f"{next(iter(self.cuts))} belongs to the time protocol. Add --protocol time")
        for (first, earlier), (second, later) in pairwise(self.cuts.items()):
            if isinstance(earlier, str) != isinstance(later, str):
                raise ValueError(f"write both {first} and {second} as dates, or both as numbers")
            if earlier >= later:
                raise ValueError(f"{first} must be before {second}")
        return self

    @property
    def cuts(self) -> dict[str, Any]:
        """Those of `CUTS` that are set."""
        return {key: cut for key in CUTS if (cut := getattr(self, key)) is not None}

    @property
    def holds_out_baskets(self) -> bool:
        """With repeats an instant is never cut, since its rows may give each other away."""
        by_user = self.split in ("leave-one-out", "cold-users")
        return self.hold_out == "last-basket" or (by_user and self.repeats and self.ties == "seeded")

    def refits(self, takes_history: bool) -> bool:
        """Whether a model is trained again before test, so that all models know the same rows there.

        Leave-one-out adds little, which a history can carry. A period also tells what has become popular.
        """
        if self.refit is not None:
            return self.refit
        return self.split == "time" or (self.split == "leave-one-out" and not takes_history)

    @property
    def lead_k(self) -> int:
        if self.valid_metric:
            return int(self.valid_metric.partition("@")[2])
        return DEFAULT_K if DEFAULT_K in self.topk else self.topk[0]

    @property
    def lead_metric(self) -> str:
        """What early stopping, tuning and significance tests look at."""
        return f"{(self.valid_metric or 'ndcg').partition('@')[0]}@{self.lead_k}"

    @property
    def list_depth(self) -> int:
        return max(self.depth, *self.topk)


PRESETS: dict[str, dict[str, Any]] = {
    "loo": {},
    "ratio": {"split": "random", "min_rating": 3},
    "ncf": {"negatives": 99, "refit": True},
    "time": {"split": "time"},
    "next-basket": {"hold_out": "last-basket", "repeats": True},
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
