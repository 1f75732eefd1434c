"""The rules by which a request restricts its list.

Each rule is declared once here, with its type and its description. The keyword arguments in Python, the fields of the
HTTP API and the options of the command line are all made from these declarations. `RequestReader` applies the rules.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, TypeAlias, TypedDict, get_args, get_type_hints

Id: TypeAlias = str | int
Only: TypeAlias = Literal["new", "known"]

# The types that a rule can have. `serving.schemas` and `cli.rules` each have one row for how a type is written there.
ItemIds: TypeAlias = Iterable[Id]
ValuesByFeature: TypeAlias = Mapping[str, Any] | None
CountByFeature: TypeAlias = Mapping[str, int] | None


class ItemRules(TypedDict, total=False):
    """The rules that apply to any list, including a list of similar items."""

    exclude: Annotated[ItemIds, "Never list these items."]
    candidates: Annotated[ItemIds | None, "List only from these items."]
    where: Annotated[ValuesByFeature, "List only items that have one of the given values of each named feature."]
    max_per: Annotated[CountByFeature, "List at most this many items that share a value of the feature."]


class Rules(ItemRules, total=False):
    """The rules that apply to the list of a user or a visitor."""

    only: Annotated[Only | None, "List only items that are new or known to the user. For a cart, use new."]


def declarations(rules: type[ItemRules]) -> dict[str, tuple[Any, str]]:
    """Return the type and the description of each rule of `ItemRules` or `Rules`, by the rule's name."""
    return {name: get_args(hint) for name, hint in get_type_hints(rules, include_extras=True).items()}


def check_names(given: Mapping[str, Any], rules: type[ItemRules]) -> None:
    """Raise a TypeError for a keyword argument that is not a rule, as Python does for any unknown keyword."""
    for name in given:
        if name not in rules.__annotations__:
            raise TypeError(f"Unexpected keyword argument '{name}'. The rules are {', '.join(rules.__annotations__)}.")
