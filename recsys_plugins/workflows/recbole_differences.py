"""The ways in which a run from one of RecBole's YAML files departs from RecBole on purpose."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recsys_plugins.bridge.yaml_keys.translation import Translation
from recsys_plugins.data.protocols import load_protocol
from recsys_plugins.models.registry import ModelSpec
from recsys_plugins.settings import nest

# These settings of stock models depart from RecBole while they are true.
_MODEL_DIFFERENCES = {
    "every_position": "learns from windows of a history, each in one pass",
    "keep_first_item": "reads the first item of a history when it ranks",
    "fast_steps": "takes faster gradient steps, which round differently",
}


def add_protocol_differences(
    translation: Translation, specs: list[ModelSpec], name: str | Path, settings: Mapping[str, Any]
) -> None:
    """Record those of our rules of evaluation that are not RecBole's, and that apply to this run.

    `name` is the protocol's. `settings` are the translated ones together with those of the command.
    """
    protocol = load_protocol(name, nest(dict(settings)).get("protocol", {}))
    splitter, general = protocol.splitter, [spec for spec in specs if not spec.is_sequential]
    # RecBole gives the validation items to sequential models as history, and to no other model in any way.
    in_history = splitter.valid_in_history and protocol.valid_in_history and not splitter.grades_clicks
    if in_history and any(spec.capabilities.history for spec in general):
        difference = "Models know the validation rows at test, by a refit or as part of a user's history"
        translation.add_difference(difference, "--set protocol.refit=false --set protocol.valid_in_history=false")
    elif any(protocol.refits(spec.capabilities.history) for spec in specs):
        translation.add_difference("Models are refitted with the validation rows", "--set protocol.refit=false")
    if protocol.fallback and general and (splitter.cuts_by_time or translation.has_given_split):
        difference = "New users get popular items, and not an arbitrary list from scores that were never trained"
        translation.add_difference(difference, "nearest is --set protocol.fallback=false, which counts them as misses")
    has_order = splitter.holds_out_latest and settings.get("dataset.columns.time") != "none"
    if has_order and protocol.ties != "file":
        translation.add_difference("Rows of equal time follow a seeded order", "--set protocol.ties=file")
    if not protocol.repeats and not settings.get("dataset.deduplicate"):
        difference = "A repeated pair, if any, is one row, so it cannot be in both train and test"
        translation.add_difference(difference, "none, but both agree under rm_dup_inter: first, or repeatable: True")
    if splitter.grades_clicks:
        difference = "Every click of a training session is learnt, not only the row's last"
        translation.add_difference(difference, "none, but both agree if the training file has a row for every click")


def add_model_differences(translation: Translation, specs: list[ModelSpec], settings: Mapping[str, Any]) -> None:
    """Record the ways in which these models are trained or scored differently than in RecBole."""
    for spec in specs:
        if spec.name == "Pop":
            translation.add_difference("Pop counts every training row, and not an item once a batch", "none")
        for key, difference in _MODEL_DIFFERENCES.items():
            if key in spec.schema.model_fields and str(settings.get(f"{spec.name}.{key}")).lower() != "false":
                translation.add_difference(f"{spec.name} {difference}", f"--set {spec.name}.{key}=false")
