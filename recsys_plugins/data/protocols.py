"""Define the protocol, which says how a dataset is split and how lists are evaluated."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from recsys_plugins.data.splitters.base import Splitter
from recsys_plugins.data.splitters.by_time import ByTime
from recsys_plugins.data.splitters.cold_start import ColdItems, ColdUsers
from recsys_plugins.data.splitters.next_click import NextClick
from recsys_plugins.data.splitters.per_user import LeaveOneOut, RandomPerUser
from recsys_plugins.data.splitters.settings import SplitSettings
from recsys_plugins.errors import unknown
from recsys_plugins.settings import DEFAULT_K, DEFAULT_SEED, MAX_SEED, CommaList, merge, read_yaml, validate

DEFAULT_PROTOCOL = "loo"
MAX_DEPTH = 10_000

# The kinds of split, by the name that `protocol.split` takes.
SPLITTERS: dict[str, type[Splitter]] = {
    splitter.name: splitter for splitter in (LeaveOneOut, RandomPerUser, ByTime, NextClick, ColdUsers, ColdItems)
}
# The protocols that `--protocol` takes by name, with the settings that differ from the defaults.
PRESETS: dict[str, dict[str, Any]] = {
    "loo": {},
    "ratio": {"split": "random", "min_rating": 3},
    "ncf": {"negatives": 99, "refit": True},
    "time": {"split": "time"},
    "next-basket": {"hold_out": "last-basket", "repeats": True},
    "next-click": {"split": "next-click", "repeats": True, "topk": [10, 20]},
    "ratings": {"split": "random", "refit": True},
    "cold-users": {"split": "cold-users", "test_fraction": 0.2},
    "cold-items": {"split": "cold-items"},
}


Depth = Annotated[int, Field(ge=1, le=MAX_DEPTH)]


class Protocol(SplitSettings):
    """The settings under `protocol.`, which docs/protocols.md explains."""

    split: Literal[*SPLITTERS] = Field(  # type: ignore[valid-type]
        LeaveOneOut.name, description="How rows are divided into training, validation and test sets."
    )
    min_rating: float | None = Field(None, description="Lower ratings are dropped. A row without a rating stays.")
    liked_rating: float | None = Field(
        None,
        description="The lowest rating that counts as liked in a rating model's precision and recall. By default it "
        "is 4 of 5, 7 of 10 or 70 of 100, and the upper quartile on other scales.",
    )
    negatives: NonNegativeInt = Field(
        0, description="Rank targets among this many other items. With 0, all are ranked."
    )
    refit: bool | None = Field(
        None,
        description="Whether every model is trained again with the validation rows before the test, for the epochs "
        "that validation chose. By default, a model is refitted if it would otherwise know less than its rivals.",
    )
    valid_in_history: bool = Field(
        True,
        description="If false, histories at test lack the validation rows, which then reach a model only through a "
        "refit.",
    )
    fallback: bool = Field(
        True,
        description="If false, users whom a single model cannot serve count as misses. Serving still gives them "
        "popular items.",
    )
    topk: Annotated[list[Depth], CommaList] = Field([DEFAULT_K], min_length=1, description="The metrics' cut-offs.")
    valid_metric: Annotated[str, BeforeValidator(lambda name: str(name).lower())] | None = Field(
        None,
        pattern=r"^[a-z_]+@[0-9]+$",
        description="The metric for early stopping, tuning and tests, such as `recall@20`. Its cut-off must be in "
        "`topk`. By default it is NDCG@10, or NDCG at the first cut-off if 10 is not one.",
    )
    depth: Depth = Field(100, description="The length of the saved lists.")
    seed: int = Field(DEFAULT_SEED, ge=0, le=MAX_SEED, description="The seed of the split, which is not the models'.")

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        """Raise a ValueError if settings that are valid alone cannot be used together."""
        if self.valid_fraction + self.test_fraction >= 1:
            raise ValueError("valid_fraction and test_fraction leave nothing to train on")
        if self.lead_k not in self.topk:
            raise ValueError(f"valid_metric needs its cut-off, {self.lead_k}, in topk")
        for splitter in SPLITTERS.values():
            for key, where_allowed in splitter.special_settings.items():
                changed = getattr(self, key) != Protocol.model_fields[key].default
                if changed and key not in self.splitter.special_settings:
                    raise ValueError(f"{key} belongs to {where_allowed}")
        self.splitter.check_settings()
        if self.keeps_every_event and not self.splitter.holds_out_latest:
            raise ValueError(
                f"{'repeats' if self.repeats else 'target_events'} needs a split that follows time, or later events "
                "would give a target away. Use the next-basket, time or loo protocol"
            )
        return self

    @property
    def splitter(self) -> Splitter:
        """The object that knows everything that is particular to this protocol's kind of split."""
        return SPLITTERS[self.split](self)

    def refits(self, takes_history: bool) -> bool:
        """Return whether a model is trained again with the validation rows before it is tested.

        Args:
            takes_history: Whether the model can be given a user's items when it is asked for a list.
        """
        if self.refit is not None:
            return self.refit
        return self.splitter.refits_by_default(takes_history and self.valid_in_history)

    @property
    def lead_k(self) -> int:
        """The cut-off of `lead_metric`."""
        if self.valid_metric:
            return int(self.valid_metric.partition("@")[2])
        return DEFAULT_K if DEFAULT_K in self.topk else self.topk[0]

    @property
    def lead_metric(self) -> str:
        """The metric that early stopping, tuning and significance tests use, such as `ndcg@10`."""
        return f"{(self.valid_metric or 'ndcg').partition('@')[0]}@{self.lead_k}"

    @property
    def list_depth(self) -> int:
        """The length of the saved lists, which is at least the largest cut-off."""
        return max(self.depth, *self.topk)


def load_protocol(name: str | Path, overrides: Mapping[str, Any]) -> Protocol:
    """Build a protocol from a preset or a file.

    Args:
        name: A key of `PRESETS`, or the path of a YAML file with the keys of `Protocol`.
        overrides: Settings that replace those of the preset or the file.

    Returns:
        The validated protocol.
    """
    if (preset := str(name).lower()) in PRESETS:
        values = {"name": preset, **PRESETS[preset]}
    elif Path(name).is_file():
        values = {"name": Path(name).stem, **read_yaml(Path(name))}
    else:
        raise unknown("protocol or file", str(name), PRESETS)
    return validate(Protocol, merge(values, overrides), "protocol")
