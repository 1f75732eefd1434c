"""The requests and replies of the HTTP API, with their limits. Docstrings and descriptions appear in its docs."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NotRequired

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    StrictFloat,
    WithJsonSchema,
    create_model,
    model_validator,
    with_config,
)
from typing_extensions import TypedDict

from recsys_plugins.pipeline import rules
from recsys_plugins.pipeline.index import IndexKind
from recsys_plugins.retrieval.settings import MAX_K
from recsys_plugins.settings import DEFAULT_K, Settings

MAX_ITEMS = 20_000
"""The most ids in each of `history`, `exclude` and `candidates`."""
MAX_TEXT = 2000
"""The most characters in an id or in a feature's value."""
MAX_FEATURES = 200
"""The most features in a request."""
MAX_VALUES = 2000
"""The most values of one feature in `where`."""
MAX_BATCH = 256
"""The most requests in a batch."""
MAX_BODY_BYTES = 4 * 2**20
"""The most bytes in a request's body."""

# The limits in a URL are lower, because servers and proxies refuse a long one.
MAX_VALUES_IN_URL = 200
"""The most values of each rule in a URL."""
MAX_TEXT_IN_URL = 250
"""The most characters in each of those values."""
MAX_FIELDS_IN_URL = 1000
"""The most fields in a URL."""

LimitedText = Annotated[str, Field(max_length=MAX_TEXT)]
# Ids are text, but people write 50 for "50".
TextOrNumber = Annotated[LimitedText, WithJsonSchema({"type": ["string", "number"], "maxLength": MAX_TEXT})]
ListLength = Annotated[int, Field(ge=1, le=MAX_K, description="The most items to list.")]
Explain = Annotated[bool, Field(description="Give the reason for each item.")]
BundleName = Annotated[
    LimitedText | None,
    Field(description="The bundle to ask. By default, the user's arm of an A/B test, or the first."),
]


def _refuse_many_keys(value: Any) -> Any:
    """Refuse a JSON object that has too many keys, before pydantic takes seconds to make an error for each."""
    if type(value) is dict and len(value) > MAX_FEATURES:
        raise ValueError(f"An object may have at most {MAX_FEATURES} keys, but this one has {len(value):,}")
    return value


def _values_by_feature(pairs: list[str]) -> dict[str, list[str]]:
    """Turn texts of the form FEATURE:VALUE into a list of values for each feature."""
    values: dict[str, list[str]] = {}
    for name, _, value in (pair.partition(":") for pair in pairs):
        values.setdefault(name, []).append(value)
    return values


def _count_by_feature(pairs: list[str]) -> dict[str, int | str]:
    """Turn texts of the form FEATURE:N into a count for each feature."""
    # A count that is not a number stays text, so that the pipeline refuses it with its usual message.
    return {name: int(n) if n.isdecimal() else n for name, _, n in (pair.rpartition(":") for pair in pairs)}


# A union takes the first of its types that accepts the value.
_FIRST_MATCH = Field(union_mode="left_to_right")
_FEW_KEYS = BeforeValidator(_refuse_many_keys)
# With `fail_fast`, a long list is checked only up to its first mistake. Collecting a million errors would take seconds.
_Ids = Annotated[list[TextOrNumber], Field(max_length=MAX_ITEMS, fail_fast=True)]
_Values = Annotated[list[TextOrNumber], Field(max_length=MAX_VALUES, fail_fast=True)]
_FeatureValues = Annotated[_Values | TextOrNumber, _FIRST_MATCH]
_Count = Annotated[int, Field(ge=1, strict=True)]
_UrlText = Annotated[str, Field(max_length=MAX_TEXT_IN_URL)]
_UrlIds = Annotated[list[_UrlText], Field(max_length=MAX_VALUES_IN_URL)]
_UrlPairs = Annotated[list[Annotated[_UrlText, Field(pattern=":")]], Field(max_length=MAX_VALUES_IN_URL)]

# For each type of rule: the field's type, its default, and a sentence that is added to the rule's description.
_FieldsByRuleType = dict[Any, tuple[Any, Any, str]]
_IN_BODY: _FieldsByRuleType = {
    rules.ItemIds: (_Ids, [], ""),
    rules.ItemIds | None: (_Ids | None, None, ""),
    rules.ValuesByFeature: (Annotated[dict[LimitedText, _FeatureValues], _FEW_KEYS], {}, ""),
    rules.CountByFeature: (Annotated[dict[LimitedText, _Count], _FEW_KEYS], {}, ""),
    rules.Only | None: (rules.Only | None, None, ""),
}
_IN_URL: _FieldsByRuleType = _IN_BODY | {
    rules.ItemIds: (_UrlIds, [], ""),
    rules.ItemIds | None: (_UrlIds | None, None, ""),
    rules.ValuesByFeature: (Annotated[_UrlPairs, AfterValidator(_values_by_feature)], [], " Write FEATURE:VALUE."),
    rules.CountByFeature: (Annotated[_UrlPairs, AfterValidator(_count_by_feature)], [], " Write FEATURE:N."),
}


def _with_rules(declared: type[rules.ItemRules], forms: _FieldsByRuleType) -> Callable[[Any], Any]:
    """Return a class decorator that adds a field for each declared rule to a request's schema."""
    fields: dict[str, Any] = {}
    for name, (rule_type, description) in rules.declarations(declared).items():
        field_type, default, syntax = forms[rule_type]
        fields[name] = field_type, Field(default, description=description + syntax)
    return lambda schema: create_model(schema.__name__, __base__=schema, __doc__=schema.__doc__, **fields)


@_with_rules(rules.Rules, _IN_URL)
class UserQuery(Settings):
    user_id: LimitedText = Field(description="A user in the bundle. An unknown user gets the most popular items.")
    k: ListLength = DEFAULT_K
    explain: Explain = False
    bundle: BundleName = None


@_with_rules(rules.ItemRules, _IN_URL)
class ItemQuery(Settings):
    item_id: LimitedText = Field(description="An item in the bundle.")
    k: ListLength = DEFAULT_K
    bundle: BundleName = None
    user_id: LimitedText | None = Field(None, description="Who sees the list. Only the A/B test and the log use it.")


@with_config(Settings.model_config)
class RatedEvent(TypedDict):
    """An item with its rating, its time and its kind of event, such as view or purchase.

    A time is an ISO date or a Unix timestamp. If the dataset's times are plain numbers, it is such a number.
    """

    item_id: TextOrNumber
    rating: NotRequired[StrictFloat | None]
    time: NotRequired[TextOrNumber | None]
    event: NotRequired[TextOrNumber | None]


class _Body(Settings):
    _few_keys = model_validator(mode="before")(staticmethod(_refuse_many_keys))


@_with_rules(rules.Rules, _IN_BODY)
class RecommendRequest(_Body):
    """Give a known user, a history, features, or several of them. With none, the most popular items are listed."""

    user_id: TextOrNumber | None = Field(None, description="A user in the bundle. An unknown one counts as a visitor.")
    history: list[Annotated[TextOrNumber | Annotated[RatedEvent, _FEW_KEYS], _FIRST_MATCH]] = Field(
        [], max_length=MAX_ITEMS, fail_fast=True, description="Oldest first. With user_id, the events since the export."
    )
    features: Annotated[dict[LimitedText, TextOrNumber | None], _FEW_KEYS] = Field(
        {}, description="Values of the users' features. An unseen one counts as missing."
    )
    k: ListLength = Field(DEFAULT_K, strict=True)
    explain: Explain = Field(False, strict=True)
    bundle: BundleName = None


class BatchRequest(_Body):
    requests: list[RecommendRequest] = Field(max_length=MAX_BATCH, fail_fast=True)


class Item(BaseModel):
    item_id: str = Field(description="The item's id in the data.")
    score: float = Field(description="The score by which it was ranked.")
    title: str | None = Field(description="Its title, if the items have a column of text.")
    model: str | None = Field(None, description="The hybrid's member that chose it, or 'popularity' if no model did.")
    rating: float | None = Field(None, description="The predicted rating, from a model that gives one.")
    low: float | None = Field(None, description="With `high`, the interval that holds the true rating in 90% of cases.")
    high: float | None = Field(None, description="The upper end of that interval.")
    explanation: dict[str, Any] | None = Field(None, description="With `explain`: `kind`, `text` and `because`.")


class Reply(BaseModel):
    items: list[Item] = Field(description="The best k items that the rules allow. `/similar` may give fewer.")
    source: Literal["model", "history", "features", "popularity"] = Field(
        description="What the list is based on. For a hybrid, the most personal source among its items."
    )
    unknown_items: list[str] = Field(description="Ids in the request that the model does not know. They are ignored.")
    unknown_features: dict[str, list[str]] = Field(description="Values in the request that the data lacks, by feature.")
    notes: list[str] = Field(description="Sentences about the parts of the request that could not be met.")
    request_id: str = Field(description="Identifies this list, here and in the server's log.")
    bundle: str = Field(description="The name of the bundle that made the list.")


class BatchReply(BaseModel):
    results: list[Reply]


class MemberHealth(BaseModel):
    model: str = Field(description="The member's name.")
    scorer: str = Field(description="The form in which the bundle holds the model.")
    index: IndexKind | None = Field(description="The kind of index, or null for a model without vectors.")
    recall: float | None = Field(description="The index's recall@10 against exact search.")
    sources: list[str] = Field(description="What the member's lists can be based on.")


class BundleHealth(BaseModel):
    model: str = Field(description="The name of the model or hybrid.")
    exported: str = Field(description="The time of the export.")
    refit: bool = Field(description="Whether the model was retrained on all rows.")
    users: int = Field(description="The number of users.")
    items: int = Field(description="The number of items.")
    interactions: int | None = Field(description="The number of rows in the data.")
    first_event: str | None = Field(description="When the data begins, if it has times.")
    last_event: str | None = Field(description="When the data ends, if it has times.")
    members: list[MemberHealth] = Field(description="The models in the bundle.")


class Health(BundleHealth):
    """The fields from `model` to `members` describe the bundle that answers by default."""

    status: Literal["ok", "degraded"] = Field(description="It is 'degraded' if any bundle or the log has a problem.")
    problems: list[str] = Field(description="Why the status is 'degraded'. Requests are still answered.")
    bundles: dict[str, BundleHealth] = Field(description="All bundles, by name.")
    split: dict[str, float] | None = Field(description="Each bundle's share of the users, during an A/B test.")


class FieldError(BaseModel):
    loc: list[str | int] = Field(description="The field at fault.")
    msg: str


class Refusal(BaseModel):
    detail: list[FieldError]
