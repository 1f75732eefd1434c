"""RecBole's keys that say how the data is split and lists are graded."""

import re
from collections.abc import Collection
from typing import Any

from recsys_plugins.bridge.config import stock_defaults
from recsys_plugins.bridge.yaml_keys.translation import Translation
from recsys_plugins.evaluation.metrics import METRICS, metric_labels
from recsys_plugins.settings import as_list

_BEYOND_ACCURACY = {"itemcoverage", "averagepopularity", "giniindex", "shannonentropy", "tailpercentage"}


def translate_protocol(translation: Translation, sequential_models: list[str]) -> str:
    """Translate `eval_args` and `repeatable`, and return the name of the protocol.

    `sequential_models` names those of the models to run that RecBole trains on sequences.
    """
    is_session_benchmark = "dataset.history" in translation.settings
    if is_session_benchmark:
        # The files settle the split, whichever defaults the models have.
        translation.skip("repeatable")
    given = translation.take("eval_args") if translation.is_in_file("eval_args") or not is_session_benchmark else {}
    # RecBole fills the gaps in `eval_args` from its general defaults, not from the model's.
    usual = stock_defaults("overall")["eval_args"]
    if not isinstance(given, dict) or set(given) - set(usual):
        translation.add_refusal("eval_args", f"its keys are {', '.join(usual)}")
        given = {}
    arguments = usual | given
    if is_session_benchmark:
        _translate_mode(translation, arguments["mode"], one_target=False)
        translation.add_remark("benchmark_filename", "--protocol next-click")
        return "next-click"

    protocol, settings = _translate_split(translation, arguments, sequential_models)
    settings |= _translate_mode(translation, arguments["mode"], one_target=protocol == "loo")
    translation.add_settings("eval_args", settings, f"--protocol {protocol}")
    if not translation.take("repeatable"):
        translation.skip("repeatable")
    elif arguments["order"] == "TO":
        # RecBole holds out one row. With ties=seeded, all rows at a user's last timestamp would be held out.
        translation.add_settings("repeatable", {"protocol.repeats": True, "protocol.ties": "file"})
    else:
        translation.add_refusal("repeatable", "repeats are graded only where the split follows time, with order: TO")
    return protocol


def _translate_split(
    translation: Translation, arguments: dict[str, Any], sequential_models: list[str]
) -> tuple[str, dict[str, Any]]:
    """Return the protocol's name and the settings that reproduce the split in RecBole's `eval_args`."""
    settings, order = translation.settings, arguments["order"]
    by_user = str(arguments["group_by"]).lower() == "user"
    # Our protocol for random splits drops low ratings, which RecBole does not.
    all_ratings = {} if "protocol.min_rating" in settings else {"protocol.min_rating": None}
    has_times = settings.get("dataset.columns.time") != "none"
    if sequential_models and order != "TO":
        translation.add_refusal("eval_args", f"{sequential_models[0]} learns from sequences, so it needs order: TO")
    if translation.has_given_split:
        return ("loo", {}) if order == "TO" else ("ratio", all_ratings)
    if order == "TO" and not has_times:
        translation.add_refusal("eval_args", "order: TO needs times. Name them in TIME_FIELD, and load that column")

    match arguments["split"], order:
        case {"LS": "valid_and_test"}, "TO":
            return "loo", {}
        case {"LS": "valid_and_test"}, "RO":
            if has_times and "dataset.deduplicate" in settings and any(".filters." in key for key in settings):
                # Times are left out to get a random order, but they decide which row of a pair the filters see.
                translation.add_refusal("rm_dup_inter", "with filters, it has no equivalent under LS with order: RO")
            return "loo", {"dataset.columns.time": "none"}
        case {"RS": [int() | float(), int() | float(), int() | float()] as shares}, _ if min(shares) > 0:
            valid, test = (round(share / sum(shares), 12) for share in shares[1:])
            fractions = {"protocol.valid_fraction": valid, "protocol.test_fraction": test}
            if order == "RO" and by_user:
                return "ratio", fractions | all_ratings
            if order == "TO" and not by_user and not sequential_models:
                return "time", fractions | {"protocol.round_down": True}
    translation.add_refusal(
        "eval_args",
        "its split must be LS: valid_and_test, RS with order RO by user or, unless a model is sequential, RS with "
        "order TO and no grouping. RS needs three shares. --protocol replaces it",
    )
    return "loo", {}


def _translate_mode(translation: Translation, mode: Any, one_target: bool) -> dict[str, Any]:
    """Return the settings for RecBole's evaluation `mode`, which ranks either all items or sampled negatives."""
    modes = set(map(str, mode.values())) if isinstance(mode, dict) else {str(mode)}
    if modes == {"full"}:
        return {}
    if len(modes) == 1 and one_target and (sampled := re.fullmatch(r"uni(\d+)", min(modes))):
        return {"protocol.negatives": int(sampled[1])}
    reason = f"its mode is {' and '.join(sorted(modes))}. It must be full or, under LS, one uniN for both stages"
    translation.add_refusal("eval_args", reason)
    return {}


def translate_metrics(translation: Translation, use_defaults: bool, command_settings: Collection[str]) -> None:
    """Translate `metrics`, `topk` and the keys of the validation metric.

    Args:
        translation: The translation so far.
        use_defaults: Whether RecBole's defaults fill in for keys that are left out. A protocol that the command names
            has its own.
        command_settings: The keys that the command gave with `--set`.
    """

    def take(key: str) -> Any:
        return translation.take(key) if use_defaults or translation.is_in_file(key) else None

    metrics = [str(metric) for metric in as_list(take("metrics") or [])]
    names = ", ".join(metric_labels(with_prices=False).values())
    if lacking := [metric for metric in metrics if metric.lower() not in {*METRICS, *_BEYOND_ACCURACY}]:
        translation.add_refusal("metrics", f"there is no {' or '.join(lacking)} here. Choose among {names}")
    elif translation.is_in_file("metrics"):
        wants_more = _BEYOND_ACCURACY & set(map(str.lower, metrics))
        beyond = ". 'recsys compare' has those beyond accuracy" if wants_more else ""
        translation.add_remark("metrics", f"every run has {names}{beyond}")
    if cutoffs := as_list(take("topk") or []):
        translation.add_settings("topk", {"protocol.topk": cutoffs})

    if lead := str(take("valid_metric") or "").lower():
        name, _, cutoff = lead.partition("@")
        has_cutoff = cutoff in map(str, cutoffs) and "protocol.topk" not in command_settings
        if name not in METRICS:
            translation.add_refusal("valid_metric", f"there is no {name.upper()} here. Write one such as NDCG@10")
        elif has_cutoff or translation.is_in_file("valid_metric"):
            translation.add_settings("valid_metric", {"protocol.valid_metric": lead})
    # RecBole overwrites this key with what suits the metric.
    translation.skip("valid_metric_bigger")
