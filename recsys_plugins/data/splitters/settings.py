"""The settings of a protocol that decide which rows are held out."""

import re
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt

from recsys_plugins.settings import CommaList, Settings

DEFAULT_FRACTION = 0.1
CUTS = ("valid_from", "test_from", "test_until")


def _as_cut(value: Any) -> Any:
    """Turn a date into ISO text in UTC. Numbers are kept as numbers, for data whose times are not dates."""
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


class SplitSettings(Settings):
    """The part of `Protocol` that a splitter reads."""

    name: str = Field(description="What tables call the protocol.")
    split: str
    hold_out: Literal["last", "last-basket", "highest-rated"] = Field(
        "last",
        description="What leave-one-out holds out for each user. Of equal ratings, `highest-rated` takes the later.",
    )
    ties: Literal["seeded", "file"] = Field(
        "seeded",
        description="The order of a user's rows of equal time. With `file` and no column of times, the file's order "
        "is the time.",
    )
    repeats: bool = Field(False, description="Keep every event, so that targets and lists may repeat earlier items.")
    target_events: Annotated[list[str], CommaList] = Field(
        [],
        description="The kinds of event that are targets, such as `purchase`. By default all are. Histories hold "
        "every kind.",
    )
    exclude_self: bool = Field(
        False,
        description="For data in which users and items are the same people. Nobody is then in their own list, here or "
        "when served, and rows that pair someone with themself are dropped.",
    )
    valid_fraction: float = Field(
        DEFAULT_FRACTION,
        gt=0,
        lt=1,
        description="The share of the rows, sessions, users or items that is held out for validation.",
    )
    test_fraction: float = Field(
        DEFAULT_FRACTION,
        gt=0,
        lt=1,
        description="The share of the rows, sessions, users or items that is held out for the test set.",
    )
    valid_from: Cut = Field(
        None,
        description="Under `time` and `next-click`, when validation starts, in place of its fraction. Give a date "
        "such as `2011-11-01T18:30`, or a number if the times are counters.",
    )
    test_from: Cut = Field(
        None, description="Under `time` and `next-click`, when the test set starts, in place of its fraction."
    )
    test_until: Cut = Field(
        None,
        description="Under `time` and `next-click`, rows from this time on are left out. An export still trains on "
        "them.",
    )
    round_down: bool = Field(
        False, description="Under `time`, round the fractions' numbers of rows down as RecBole does, and not up."
    )
    last_click_only: bool = Field(False, description="Under `next-click`, evaluate only each session's last click.")
    known_items: NonNegativeInt = Field(
        0, description="Under `cold-users`, how many of the items before a user's last one the model is shown."
    )

    @property
    def keeps_every_event(self) -> bool:
        """Whether histories hold every event, and not one row for each pair. Lists may then hold their items."""
        return self.repeats or bool(self.target_events)

    @property
    def cut_reason(self) -> str:
        """The reason under which the rows from `test_until` on are counted as dropped."""
        return f"at or after {self.test_until}"

    @property
    def cuts(self) -> dict[str, Any]:
        """The values of those `CUTS` that are set, in the order of time."""
        return {key: cut for key in CUTS if (cut := getattr(self, key)) is not None}
