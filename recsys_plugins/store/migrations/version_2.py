"""From format version 2, which release 0.2.0 wrote, to version 3."""

from contextlib import suppress
from typing import Any

from recsys_plugins.errors import UserError
from recsys_plugins.settings import parse_value

_TRAINING_DEFAULTS = {
    "epochs": 300,
    "train_batch_size": 2048,
    "learner": "adam",
    "learning_rate": 0.001,
    "weight_decay": 0.0,
    "clip_grad_norm": None,
    "eval_step": 1,
    "stopping_step": 10,
    "train_neg_sample_args": {"distribution": "uniform", "sample_num": 1, "alpha": 1.0},
}
_WITHOUT_GRADIENT_STEPS = ("Pop", "Random", "ADMMSLIM", "AsymKNN", "EASE", "ItemKNN", "NCEPLRec", "SLIMElastic")

# For each model, the settings that version 2 saved although they had no effect, with their defaults.
_REMOVED_SETTINGS: dict[str | None, dict[str, Any]] = {
    **dict.fromkeys(_WITHOUT_GRADIENT_STEPS, _TRAINING_DEFAULTS),
    "BayesianPMF": {"stopping_step": None},
}


def upgrade_run(content: dict[str, Any]) -> dict[str, Any]:
    """Convert `run.json`. The run keeps its saved `identity`, by which hybrids recognise their members."""
    model = content.get("source")
    changes = {key: _without_removed(model, content[key]) for key in ("settings", "resolved") if content.get(key)}
    if model == "Random":
        changes["capabilities"] = content["capabilities"] | {"random_order": True}
    if model in ("Pop", "Trending"):
        changes["capabilities"] = content["capabilities"] | {"popularity": True}
    return content | changes


def upgrade_plan(content: dict[str, Any]) -> dict[str, Any]:
    """Convert a search's `plan.json`."""
    return content | {"settings": _without_removed(content["model"], content["settings"])}


def upgrade_tuned_settings(model: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Convert the YAML file of a search's best settings, given the model's name in lower case.

    The file has no format version. It is told from a user's own by holding every one of the removed settings.
    """
    for name, removed in _REMOVED_SETTINGS.items():
        if str(name).lower() == model and removed.keys() <= settings.keys():
            return _without_removed(name, settings)
    return settings


def upgrade_origin(content: dict[str, Any]) -> dict[str, Any]:
    """Convert `origin.json`, which held a command line: `--dataset NAME --set dataset.KEY=VALUE --set ...`."""
    dataset, *assignments = content["options"][1::2]
    settings = dict(assignment.removeprefix("dataset.").split("=", 1) for assignment in assignments)
    for key, text in settings.items():
        with suppress(UserError):  # Text such as "[2024] orders" only looks like a list, and stays as it is.
            settings[key] = parse_value(text)
    return {"dataset": dataset, "settings": settings}


def settings_for_identity(model: str | None, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings as version 2 would have saved them.

    Hybrid settings name their members by a digest that covers these. A model that is run again must get the same
    digest as before, or hybrid settings of version 2 would refuse it.
    """
    return _REMOVED_SETTINGS.get(model, {}) | settings


def _without_removed(model: str | None, settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in _REMOVED_SETTINGS.get(model, ())}
