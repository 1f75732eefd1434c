"""What the API takes and gives, with its limits."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, WithJsonSchema, model_validator

from recsys_plugins.retrieval.settings import MAX_K, IndexKind
from recsys_plugins.settings import DEFAULT_K, Settings

MAX_ITEMS = 20_000
MAX_TEXT = 2000
MAX_FEATURES = 200
MAX_BATCH = 256
MAX_BODY_BYTES = 4 * 2**20

Text = Annotated[str, Field(max_length=MAX_TEXT)]
# Ids are text, but people write 50 for "50".
TextOrNumber = Annotated[Text, WithJsonSchema({"type": ["string", "number"], "maxLength": MAX_TEXT})]
ItemIds = Annotated[list[TextOrNumber], Field(max_length=MAX_ITEMS)]
K = Annotated[int, Field(ge=1, le=MAX_K, description="The most items to list.")]


class UserQuery(Settings):
    user_id: Text
    k: K = DEFAULT_K


class ItemQuery(Settings):
    item_id: Text
    k: K = DEFAULT_K


class RecommendRequest(Settings):
    """A known user, or a visitor's history and features. With none of them, the list is by popularity."""

    model_config = {"json_schema_extra": {"examples": [{"history": ["50", "181"], "k": DEFAULT_K}]}}

    user_id: TextOrNumber | None = None
    history: ItemIds = Field([], description="Oldest first. These items are never listed.")
    features: dict[Text, TextOrNumber | None] = Field({}, max_length=MAX_FEATURES)
    exclude: ItemIds = Field([], description="More items never to list.")
    candidates: ItemIds | None = Field(None, description="List only from these items.")
    k: K = Field(DEFAULT_K, strict=True)

    @model_validator(mode="after")
    def _is_about_one_person(self) -> Self:
        if self.user_id is not None and (self.history or self.features):
            raise ValueError("Give user_id, or else history and features. To hide more from a user, use exclude")
        return self


class BatchRequest(Settings):
    requests: list[RecommendRequest] = Field(max_length=MAX_BATCH)


class Item(BaseModel):
    item_id: str
    score: float
    title: str | None
    model: str | None = Field(None, description="The hybrid's member that filled the slot, or 'popularity'.")


class Reply(BaseModel):
    items: list[Item]
    source: Literal["model", "history", "features", "popularity"] = Field(description="What the list rests on.")
    unknown_items: list[str] = Field(description="Ids in the request that the catalogue lacks. They were left out.")


class BatchReply(BaseModel):
    results: list[Reply]


class MemberHealth(BaseModel):
    model: str
    index: IndexKind | None = Field(description="Null for a model that serves stored lists.")
    recall: float | None = Field(description="The index's recall@10 against exact search.")
    sources: list[str] = Field(description="What its lists can rest on.")


class Health(BaseModel):
    status: Literal["ok"]
    model: str
    exported: str
    refit: bool
    users: int
    items: int
    members: list[MemberHealth]


class Problem(BaseModel):
    loc: list[str | int] = Field(description="The field at fault.")
    msg: str


class Refusal(BaseModel):
    detail: list[Problem]
