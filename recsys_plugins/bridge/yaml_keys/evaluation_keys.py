"""RecBole's keys that say how the data is split and lists are graded."""

import re
from pathlib import Path
from typing import Any

from recsys_plugins.bridge.yaml_keys.translation import Translation
from recsys_plugins.evaluation.metrics import METRICS
from recsys_plugins.settings import DEFAULT_K, as_list

_IN_COMPARE = {"itemcoverage", "averagepopularity", "giniindex", "shannonentropy", "tailpercentage"}
_DEFAULTS = {"split": {"RS": [0.8, 0.1, 0.1]}, "order": "RO", "group_by": "user", "mode": "full"}
_LAST_ITEMS = {"split": {"LS": "valid_and_test"}, "order": "TO"}


def translate_evaluation(keys: Translation, given: str | Path | None, sequential: bool) -> str | Path:
    """Translate the keys that describe the evaluation, and return the protocol.

    `given` is the protocol that the command names, if any. It takes precedence over `eval_args`. With neither,
    RecBole's default split is used, which depends on whether the models are `sequential`.
    """
    _metrics(keys)
    arguments, repeatable = keys.take("eval_args"), keys.take("repeatable")
    if given is not None:
        if arguments is not None or repeatable:
            keys.became("eval_args, repeatable", {}, "not used, since the command names a protocol")
        return given
    if not isinstance(arguments, dict | None) or set(arguments or {}) - set(_DEFAULTS):
        keys.refuse("eval_args", f"its keys are {', '.join(_DEFAULTS)}")
        return "loo"
    name = "eval_args" if arguments is not None else "RecBole's default eval_args"
    arguments = _DEFAULTS | (arguments if arguments is not None else _LAST_ITEMS if sequential else {})
    protocol, changes = _split(keys, arguments)
    changes |= _candidates(keys, arguments["mode"], one_target=protocol == "loo")
    keys.became(name, changes, f"--protocol {protocol}")
    if repeatable and arguments["order"] != "TO":
        keys.refuse("repeatable", "repeats are graded only where the split follows time")
    elif repeatable:
        # RecBole holds out one row. With ties=seeded, all rows at a user's last timestamp would be held out.
        keys.became("repeatable", {"protocol.repeats": True, "protocol.ties": "file"})
    elif repeatable is not None:
        keys.idle.append("repeatable")
    if arguments["order"] == "TO" and not repeatable:
        keys.lines[-1] += " (RecBole keeps equal times in the file's order: --set protocol.ties=file)"
    return protocol


def _split(keys: Translation, arguments: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the protocol's name and the settings that reproduce the split in RecBole's `eval_args`."""
    by_user = str(arguments["group_by"]).lower() == "user"
    # Our protocol for random splits drops low ratings, which RecBole does only for `threshold`.
    all_ratings = {} if "protocol.min_rating" in keys.settings else {"protocol.min_rating": None}
    match arguments["split"], arguments["order"]:
        case _, order if "dataset.test" in keys.settings:
            return ("loo", {}) if order == "TO" else ("ratio", all_ratings)
        case {"LS": "valid_and_test"}, "TO":
            return "loo", {}
        case {"LS": "valid_and_test"}, "RO":
            return "loo", {"dataset.columns.time": "none"}
        case {"RS": [int() | float(), int() | float(), int() | float()] as shares}, order if min(shares) > 0:
            valid, test = (round(share / sum(shares), 12) for share in shares[1:])
            fractions = {"protocol.valid_fraction": valid, "protocol.test_fraction": test}
            if order == "RO" and by_user:
                return "ratio", fractions | all_ratings
            if order == "TO" and not by_user:
                return "time", fractions
    keys.refuse(
        "eval_args: split",
        "there are equivalents of LS: valid_and_test, of RS with order RO by user, and of RS with order TO and no "
        "grouping, each with three parts. --protocol replaces it",
    )
    return "loo", {}


def _candidates(keys: Translation, mode: Any, one_target: bool) -> dict[str, Any]:
    """Return the settings for RecBole's evaluation `mode`, which ranks either all items or sampled negatives."""
    modes = set(map(str, mode.values())) if isinstance(mode, dict) else {str(mode)}
    if modes == {"full"}:
        return {}
    if len(modes) == 1 and one_target and (sampled := re.fullmatch(r"uni(\d+)", min(modes))):
        return {"protocol.negatives": int(sampled[1])}
    keys.refuse("eval_args: mode", "validation and test must both be full or, under leave-one-out, the same uniN")
    return {}


def _metrics(keys: Translation) -> None:
    """Translate `metrics`, `topk` and the keys of the validation metric."""
    metrics = [str(metric) for metric in as_list(keys.take("metrics", []))]
    if lacking := [metric for metric in metrics if metric.lower() not in {*METRICS, *_IN_COMPARE}]:
        keys.refuse(f"metrics: {', '.join(lacking)}", f"lists are graded by {', '.join(METRICS.values())}")
    elif metrics:
        beyond = ". 'recsys compare' has those beyond accuracy" if _IN_COMPARE & set(map(str.lower, metrics)) else ""
        keys.became("metrics", {}, f"every run has {', '.join(METRICS.values())}{beyond}")
    if (cutoffs := keys.take("topk")) is not None:
        keys.became("topk", {"protocol.topk": as_list(cutoffs)})
    if (lead := keys.take("valid_metric")) is not None:
        if str(lead).lower() == f"ndcg@{DEFAULT_K}" and DEFAULT_K in as_list(cutoffs or DEFAULT_K):
            keys.became("valid_metric", {}, f"NDCG@{DEFAULT_K}, as by default")
        elif str(lead).lower().partition("@")[0] in METRICS:
            keys.became("valid_metric", {"protocol.valid_metric": str(lead).lower()})
        else:
            keys.refuse("valid_metric", f"{lead} is none of {', '.join(METRICS.values())}")
    if keys.pending.get("valid_metric_bigger"):
        keys.idle.append("valid_metric_bigger")
        keys.take("valid_metric_bigger")
