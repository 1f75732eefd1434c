"""The steps before any training: complete the user's arguments, check them, plan the jobs and store the split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from recsys_plugins.console import logger
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.loading import DEFAULT_DATASET, DatasetSource, as_known_at_cut, load_data
from recsys_plugins.data.protocols import DEFAULT_PROTOCOL, PRESETS, load_protocol
from recsys_plugins.data.split import Split
from recsys_plugins.data.splitting.making import make_split, require_all_stages
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.evaluation.fallback import with_chosen_fallback
from recsys_plugins.evaluation.metrics import require_metric
from recsys_plugins.evaluation.revenue import require_prices
from recsys_plugins.execution.job import Job
from recsys_plugins.inputs import recording_inputs
from recsys_plugins.models.code import training_code_digest
from recsys_plugins.settings import DEFAULT_SEED, MAX_SEED, as_list, merge, nest, read_yaml
from recsys_plugins.storage import fingerprint
from recsys_plugins.store.experiment import Experiment, experiments_in
from recsys_plugins.store.migrations.version_2 import upgrade_tuned_settings
from recsys_plugins.store.origin import save_origin
from recsys_plugins.store.records import HYBRID, is_hybrid_name, library_versions
from recsys_plugins.store.unfinished import clear_unfinished, mark_unfinished

if TYPE_CHECKING:
    from recsys_plugins.models.registry import ModelSpec

# How a user names a model: by its name, as `path/to/file.py:Class`, or by its class.
ModelReference = str | type[Any]
# One file of settings, or several.
ConfigFiles = Path | str | Sequence[Path | str]

MAX_JOBS = 10_000
DATA_SCOPES = ("dataset", "protocol")


@dataclass(frozen=True, eq=False)
class RunRequest:
    """What a training command is asked to do. Every argument has a value, and each model has a checked job."""

    dataset: DatasetSource
    protocol: str | Path
    settings: dict[str, Any]
    seed: int
    jobs: list[Job]

    def prepare_experiment(self, out: Path | str, data: Data | None = None) -> Experiment:
        """Split the dataset, and return its experiment in `out`. Pass `data` if the dataset has been read already."""
        return prepare_experiment(self.dataset, self.protocol, self.settings, out, data)


def resolve_request(
    models: Sequence[ModelReference],
    dataset: DatasetSource | None = None,
    protocol: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    configs: ConfigFiles = (),
    mark_unfinished_in: Path | str | None = None,
) -> RunRequest:
    """Complete a command's arguments, and plan a job for each model.

    Arguments that are None come from RecBole's files among `configs`, or else from the defaults.

    A command whose runs later commands build on passes its output folder as `mark_unfinished_in`. Those commands then
    notice if it fails (see `store.unfinished`).
    """
    if mark_unfinished_in is not None:
        # The marker comes first, because a mistake in one of RecBole's files stops the command just below.
        mark_unfinished(mark_unfinished_in, dataset)
    given, files = dict(settings or {}), cast(list[Path | str], as_list(configs))
    if files:
        from recsys_plugins.workflows.recbole_files import read_recbole_files  # imports torch

        if recbole := read_recbole_files(files, models, dataset, protocol, seed, given):
            dataset, protocol, seed = recbole.dataset, recbole.protocol, recbole.seed
            # The given keys come last, so that they also win over a translated key at another level of nesting.
            given = {key: value for key, value in recbole.settings.items() if key not in given} | given
            files = [file for file in files if file not in recbole.files]
    dataset = DEFAULT_DATASET if dataset is None else dataset
    if mark_unfinished_in is not None:
        # The dataset is known now, so the marker can name it.
        mark_unfinished(mark_unfinished_in, dataset)
    protocol = DEFAULT_PROTOCOL if protocol is None else protocol
    seed = DEFAULT_SEED if seed is None else seed
    return RunRequest(dataset, protocol, given, seed, plan_jobs(models, given, seed, files))


def describe_values(values: Mapping[str, Any]) -> str:
    """Return settings as text for a message, such as `k=100, shrink=0`."""
    return ", ".join(f"{key}={value}" for key, value in values.items())


def describe_size(split: Split) -> str:
    """Return the numbers of interactions, users and items as text for a message."""
    summary = split.info.summary
    return f"{summary.interactions:,} interactions of {summary.users:,} {split.user_noun}s with {summary.items:,} items"


def scopes(settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Group dotted settings by their prefix in lower case: `{"BPR.epochs": 5}` gives `{"bpr": {"epochs": 5}}`."""
    lowered = {}
    for key, value in settings.items():
        scope, dot, rest = key.partition(".")
        if not dot:
            raise UserError(f"The setting '{key}' needs a prefix: <Model>.{key}, dataset.{key} or protocol.{key}.")
        lowered[f"{scope.lower()}.{rest}"] = value
    return nest(lowered)


def plan_jobs(
    models: Sequence[ModelReference], settings: Mapping[str, Any], seed: int, configs: Sequence[Path | str] = ()
) -> list[Job]:
    """Return a job for each model, after checking every name and setting. `settings` wins over the `configs` files."""
    from recsys_plugins.models.registry import find_model, model_names  # imports torch

    if not 0 <= seed <= MAX_SEED:
        raise UserError(f"The seed must be between 0 and {MAX_SEED}.")
    specs = {spec.source: spec for spec in map(find_model, dict.fromkeys(models))}.values()
    names = [spec.name.lower() for spec in specs]
    if len(set(names)) < len(names):
        raise UserError("Two of these models have the same name. Rename one class, or their results would mix.")
    if any(map(is_hybrid_name, names)):
        raise UserError(f"Hybrids are saved under the name {HYBRID}. Give your class another name.")
    by_scope = merge(_read_configs(configs, names), scopes(settings))
    for scope in sorted(by_scope.keys() - {*names, *DATA_SCOPES}):
        if scope not in map(str.lower, model_names()):
            raise unknown("prefix of a setting", scope, [*DATA_SCOPES, *(s.name for s in specs), *model_names()])
        unused = find_model(scope)
        unused.settings(by_scope[scope])  # A misspelt setting is an error even for a model that does not run.
        logger.warning(f"The settings for {unused.name} are not used, since it is not among the models to run.")
    return [_make_job(spec, by_scope.get(spec.name.lower(), {}), seed) for spec in specs]


def _make_job(spec: "ModelSpec", overrides: Mapping[str, Any], seed: int) -> Job:
    _log_settings_files(spec)
    settings = spec.settings(overrides).model_dump(mode="json", by_alias=True)
    code = spec.code.digests if spec.code else None
    implementation = fingerprint(code, spec.token, training_code_digest(), library_versions())
    return Job(spec.name, spec.source, settings, seed, code, implementation)


def _log_settings_files(spec: "ModelSpec") -> None:
    """Say which settings file is read automatically, and warn of files with a similar name that are not read."""
    from recsys_plugins.models.registry import MODEL_CONFIGS, model_names  # imports torch

    if used := spec.settings_file():
        logger.info(f"Read {spec.name}'s settings from {used}.")
    other_models = {name.lower() for name in model_names()} - {spec.name.lower()}
    for file in sorted([*MODEL_CONFIGS.glob("*.*"), *MODEL_CONFIGS.parent.glob("*.y*ml")]):
        name = file.name.lower().partition(".")[0]
        if file != used and name not in other_models and get_close_matches(name, [spec.name.lower()], cutoff=0.8):
            logger.warning(f"{file} is not read. {spec.name}'s settings belong in {MODEL_CONFIGS / spec.name}.yaml.")


def _read_configs(files: Sequence[Path | str], models: list[str]) -> dict[str, Any]:
    """Return the files' settings by model. A file must be named after its model, unless only one model runs."""
    from recsys_plugins.models.registry import model_names  # imports torch

    by_model: dict[str, Any] = {}
    for file in map(Path, files):
        if not file.is_file():
            raise UserError(f"The settings file {file} does not exist.")
        model = file.stem.lower()
        if model not in models:
            if len(models) > 1 or model in map(str.lower, model_names()):
                raise UserError(f"{file} is not named after one of the models to run. Call it <Model>.yaml.")
            model = models[0]
        by_model = merge(by_model, {model: upgrade_tuned_settings(model, read_yaml(file))})
        logger.info(f"Read settings from {file}.")
    return by_model


def split_dataset(
    dataset: DatasetSource, protocol: str | Path, settings: Mapping[str, Any], data: Data | None = None
) -> Split:
    """Read the dataset and split it under the protocol. Pass `data` if the dataset has been read already."""
    by_scope = scopes(settings)
    rules = load_protocol(protocol, by_scope.get("protocol", {}))
    require_metric(rules.lead_metric)
    if is_file := str(protocol).lower() not in PRESETS:
        logger.info(f"Read the protocol from {protocol}.")
    asked_for_min_rating = is_file or "min_rating" in by_scope.get("protocol", {})
    split = make_split(data or load_data(dataset, by_scope.get("dataset", {}), rules), rules, asked_for_min_rating)
    require_prices(split, rules.lead_metric)
    return with_chosen_fallback(split)


@recording_inputs()
def prepare_experiment(
    dataset: DatasetSource, protocol: str | Path, settings: Mapping[str, Any], out: Path | str, data: Data | None = None
) -> Experiment:
    """Split the dataset and return its experiment in `out`, which is created unless the same split is stored there."""
    by_scope = scopes(settings)
    rules, known = load_protocol(protocol, by_scope.get("protocol", {})), data
    is_cut = rules.test_until is not None
    if is_cut:  # The data is split twice then. Otherwise `make_split` is its only holder, and frees it as it goes.
        data = data or load_data(dataset, by_scope.get("dataset", {}), rules)
        known = as_known_at_cut(data, dataset, by_scope.get("dataset", {}), rules)
    split = split_dataset(dataset, protocol, settings, known)
    require_all_stages(split)
    experiment = Experiment.create(split, out)
    if is_cut and data:
        uncut = split.protocol.model_copy(update={"test_until": None, "negatives": 0})
        experiment.save_uncut_split(make_split(data, uncut))
    if next(iter(experiments_in(experiment.path.parent)), None) == experiment.path:
        # This is already the latest experiment, so later commands get the right data even if this one fails.
        clear_unfinished(out)
    save_origin(experiment, dataset, by_scope.get("dataset", {}))
    dropped = "".join(f"; dropped {rows:,} rows: {reason}" for reason, rows in split.info.summary.dropped.items())
    logger.info(f"{describe_size(split)}{dropped}.")
    logger.info(f"Experiment: {experiment.path}")
    return experiment
