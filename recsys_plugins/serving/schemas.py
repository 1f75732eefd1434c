"""What the API takes and gives, with its limits."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import BaseModel, Field, StrictFloat, WithJsonSchema, with_config
from typing_extensions import TypedDict

from recsys_plugins.pipeline.index import IndexKind
from recsys_plugins.pipeline.requests import Only
from recsys_plugins.retrieval.settings import MAX_K
from recsys_plugins.settings import DEFAULT_K, Settings

MAX_ITEMS = 20_000
# Servers and proxies refuse a long address.
MAX_IN_ADDRESS = 200
MAX_TEXT_IN_ADDRESS = 250
MAX_TEXT = 2000
MAX_FEATURES = 200
MAX_VALUES = 2000
MAX_BATCH = 256
MAX_BODY_BYTES = 4 * 2**20

_EXCLUDE = "More items never to list."
_CANDIDATES = "List only from these items."

Text = Annotated[str, Field(max_length=MAX_TEXT)]
# Ids are text, but people write 50 for "50".
TextOrNumber = Annotated[Text, WithJsonSchema({"type": ["string", "number"], "maxLength": MAX_TEXT})]
ItemIds = Annotated[list[TextOrNumber], Field(max_length=MAX_ITEMS)]
Values = Annotated[list[TextOrNumber], Field(max_length=MAX_VALUES)]
K = Annotated[int, Field(ge=1, le=MAX_K, description="The most items to list.")]
InAddress = Field(max_length=MAX_IN_ADDRESS)
ShortText = Annotated[str, Field(max_length=MAX_TEXT_IN_ADDRESS)]
Pairs = Annotated[list[Annotated[ShortText, Field(pattern=":")]], InAddress]
Explain = Annotated[bool, Field(description="Give the reason for each item.")]
OnlyItems = Annotated[
    Only | None, Field(description="For a model that lists repeats: only items new to the user, or only known ones.")
]


class QueryRules(Settings):
    """What any list can be held to. In an address, a list is given by repeating its name."""

    k: K = DEFAULT_K
    exclude: Annotated[list[ShortText], InAddress] = Field([], description=_EXCLUDE)
    candidates: Annotated[list[ShortText], InAddress] | None = Field(None, description=_CANDIDATES)
    where: Pairs = Field([], description="FEATURE:VALUE. List only items with one of a feature's given values.")
    max_per: Pairs = Field([], description="FEATURE:N. The most items with any one value of the feature.")

    def rules(self) -> dict[str, Any]:
        where: dict[str, list[str]] = {}
        for name, _, value in (pair.partition(":") for pair in self.where):
            where.setdefault(name, []).append(value)
        caps = {name: most for name, _, most in (pair.rpartition(":") for pair in self.max_per)}
        max_per = {name: int(most) if most.isdecimal() else most for name, most in caps.items()}
        return {"exclude": self.exclude, "candidates": self.candidates, "where": where, "max_per": max_per}


class UserQuery(QueryRules):
    user_id: Text = Field(description="A user in the bundle. An unknown one gets popularity.")
    explain: Explain = False
    only: OnlyItems = None

    def rules(self) -> dict[str, Any]:
        return super().rules() | {"only": self.only}


class ItemQuery(QueryRules):
    item_id: Text = Field(description="An item in the bundle.")


@with_config(Settings.model_config)
class RatedEvent(TypedDict):
    """An item with the rating that it was given, and when: an ISO date, an epoch, or the data's own counter."""

    item_id: TextOrNumber
    rating: NotRequired[StrictFloat | None]
    time: NotRequired[TextOrNumber | None]


Event = Annotated[TextOrNumber | RatedEvent, Field(union_mode="left_to_right")]


class RecommendRequest(Settings):
    """A known user, a history, features, or several of them. With none, the list is by popularity."""

    user_id: TextOrNumber | None = Field(None, description="A user in the bundle. An unknown one counts as a visitor.")
    history: list[Event] = Field(
        [], max_length=MAX_ITEMS, description="Oldest first. With user_id, the events since the export."
    )
    features: dict[Text, TextOrNumber | None] = Field(
        {}, max_length=MAX_FEATURES, description="Values of the users' features. An unseen one counts as missing."
    )
    exclude: ItemIds = Field([], description=_EXCLUDE)
    candidates: ItemIds | None = Field(None, description=_CANDIDATES)
    where: dict[Text, Annotated[Values | TextOrNumber, Field(union_mode="left_to_right")]] = Field(
        {}, max_length=MAX_FEATURES, description="For each feature of the items, the values that may be listed."
    )
    max_per: dict[Text, Annotated[int, Field(ge=1, strict=True)]] = Field(
        {}, max_length=MAX_FEATURES, description="For each feature of the items, the most items with any one value."
    )
    only: OnlyItems = None
    k: K = Field(DEFAULT_K, strict=True)
    explain: Explain = Field(False, strict=True)


class BatchRequest(Settings):
    requests: list[RecommendRequest] = Field(max_length=MAX_BATCH)


class Item(BaseModel):
    item_id: str
    score: float
    title: str | None
    model: str | None = Field(None, description="The hybrid's member that filled the slot, or 'popularity'.")
    rating: float | None = Field(None, description="The predicted rating, from a model that gives one.")
    low: float | None = Field(None, description="With `high`, the interval that holds 90% of such ratings.")
    high: float | None = None
    explanation: dict[str, Any] | None = Field(None, description="With `explain`: `kind`, `text` and `because`.")


class Reply(BaseModel):
    items: list[Item]
    source: Literal["model", "history", "features", "popularity"] = Field(description="What the list rests on.")
    unknown_items: list[str] = Field(description="Ids in the request that the model does not know, so left out.")
    unknown_features: dict[str, list[str]] = Field(description="Values in the request that the data lacks, likewise.")


class BatchReply(BaseModel):
    results: list[Reply]


class MemberHealth(BaseModel):
    model: str
    scorer: str = Field(description="What its lists come from.")
    index: IndexKind | None = Field(description="Null for a model without vectors.")
    recall: float | None = Field(description="The index's recall@10 against exact search.")
    sources: list[str] = Field(description="What its lists can rest on.")


class Health(BaseModel):
    status: Literal["ok", "degraded"]
    problems: list[str] = Field(description="Why it is degraded. Requests are still answered.")
    model: str
    exported: str
    refit: bool
    users: int
    items: int
    interactions: int | None
    first_event: str | None
    last_event: str | None
    members: list[MemberHealth]


class Problem(BaseModel):
    loc: list[str | int] = Field(description="The field at fault.")
    msg: str


class Refusal(BaseModel):
    detail: list[Problem]
