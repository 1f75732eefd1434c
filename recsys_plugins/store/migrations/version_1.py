"""From format version 1, which release 0.1.0 wrote, to version 2."""

from pathlib import Path
from typing import Any

from recsys_plugins.store.documents import read_document

# Settings that version 1 did not have, each with the value under which things work as they did then.
# A setting that version 1 had needs no entry when its default changes, since every run saved its own value.

ADDED_PROTOCOL_KEYS: dict[str, Any] = {"ties": "file"}

ADDED_MODEL_SETTINGS: dict[str, dict[str, Any]] = {
    "BayesianPMF": {"neighbour_share": 0.0},
    "CosineCF": {"max_user_events": None, "repeat_weight": 0.0},
    **{name: {"fast_steps": False} for name in ("BPR", "LightGCN", "NeuMF")},
    **{name: {"every_position": False} for name in ("GRU4Rec", "SASRec")},
    "BERT4Rec": {"keep_first_item": False},
    "TwoTower": {
        "encoder": "pools",
        "share_item_table": False,
        "item_id_dropout_prob": 0.0,
        "horizon": 0.0,
        "half_life": 0.0,
        "trend_weight": 0.0,
    },
}


def upgrade_split(content: dict[str, Any]) -> dict[str, Any]:
    """Convert `split.json`. Version 1 saved no checksums, so this only lists the files that must exist."""
    files = ["train", "valid", "test", "low_rated", "users", "items", "user_ids", "item_ids"]
    if content["protocol"]["negatives"]:
        files += ["valid_negatives", "test_negatives"]
    checksums = dict.fromkeys(f"{name}.parquet" for name in files)
    return content | {"protocol": ADDED_PROTOCOL_KEYS | content["protocol"], "checksums": checksums}


def upgrade_run(content: dict[str, Any]) -> dict[str, Any]:
    """Convert `run.json`. Its `resolved` settings need the split, so `version_1_formulas` derives them later."""
    if content["source"]:
        settings = _with_added(content["source"], content["settings"])
        tuned = any(note.startswith("tuned on validation") for note in content["notes"])
        return content | {"kind": "model", "settings": settings, "tuned": tuned}
    return content | {"kind": "hybrid" if "mixer" in content["settings"] else "imported"}


def upgrade_plan(content: dict[str, Any]) -> dict[str, Any]:
    """Convert a search's `plan.json`."""
    return content | {"settings": _with_added(content["model"], content["settings"])}


def cross_fitted(settings: dict[str, Any], experiment: Path) -> dict[str, float]:
    """Return a hybrid's cross-fitted metrics. Version 1 saved them only with the tuning that chose its `settings`."""
    tunings = map(read_document, sorted(experiment.glob("hybrids/*.json"), reverse=True))
    return next((tuning["cross_fitted"] for tuning in tunings if tuning["choice"] == settings), {})


def _with_added(model: str, settings: dict[str, Any]) -> dict[str, Any]:
    return ADDED_MODEL_SETTINGS.get(model, {}) | settings
