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
        "last", description="What leave-one-out holds out of each user's rows."
    )
    ties: Literal["seeded", "file"] = Field(
        "seeded", description="The order of a user's rows of equal time. With `file` and no times, row order is time."
    )
    repeats: bool = Field(False, description="Keep every event, so that targets and lists may repeat earlier items.")
    target_events: Annotated[list[str], CommaList] = Field(
        [], description="The kinds of event that are graded, such as `purchase`. All kinds are evidence."
    )
    exclude_self: bool = Field(False, description="Where users and items are the same people: list nobody to themself.")
    valid_fraction: float = Field(DEFAULT_FRACTION, gt=0, lt=1, description="The share held out for validation.")
    test_fraction: float = Field(DEFAULT_FRACTION, gt=0, lt=1, description="The share held out for test.")
    valid_from: Cut = Field(None, description="In a split by time: when validation starts, in place of its fraction.")
    test_from: Cut = Field(None, description="In a split by time: when test starts, in place of its fraction.")
    test_until: Cut = Field(None, description="In a split by time: rows from this time on are left out.")
    round_down: bool = Field(
        False, description="In a split by time: round the fractions' numbers of rows down, not up."
    )
    last_click_only: bool = Field(False, description="Under next-click: grade only the last click of each session.")
    known_items: NonNegativeInt = Field(0, description="How many of a cold user's latest events a model is shown.")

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
