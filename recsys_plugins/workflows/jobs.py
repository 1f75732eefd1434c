"""From what the user asked for to checked jobs and a stored split."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recsys_plugins.console import logger
from recsys_plugins.data.dataset import Data
from recsys_plugins.data.loading import DEFAULT_DATASET, Source, load_data
from recsys_plugins.data.protocols import DEFAULT_PROTOCOL, PRESETS, load_protocol
from recsys_plugins.data.split import Split
from recsys_plugins.data.splitting.making import make_split, require_all_stages
from recsys_plugins.errors import UserError, unknown
from recsys_plugins.evaluation.fallback import with_chosen_fallback
from recsys_plugins.evaluation.metrics import require_metric
from recsys_plugins.execution.job import Job
from recsys_plugins.models.code import training_code_digest
from recsys_plugins.settings import DEFAULT_SEED, MAX_SEED, merge, nest, read_yaml
from recsys_plugins.storage import fingerprint
from recsys_plugins.store.attempts import begin_attempt, end_attempt
from recsys_plugins.store.experiment import Experiment, experiments_in
from recsys_plugins.store.origin import save_origin
from recsys_plugins.store.records import HYBRID, is_hybrid_name, library_versions
from recsys_plugins.workflows.request import Request

if TYPE_CHECKING:
    from recsys_plugins.models.registry import ModelSpec

# A model's name, `path/to/file.py:Class`, or its class.
Model = str | type[Any]
# The dataset, protocol, settings, seed and configs, with nothing left open.
ResolvedRequest = tuple[Source, str | Path, Mapping[str, Any], int, Sequence[Path | str]]

MAX_JOBS = 10_000
_DATA_SCOPES = ("dataset", "protocol")


def describe_values(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items())


def model_setting_key(model: str, key: str) -> str:
    """A setting of one model, which may be named with or without the model's prefix."""
    scope, dot, rest = key.partition(".")
    if dot and scope.lower() in _DATA_SCOPES:
        raise UserError(f"{key} would change the split, and figures of different splits do not compare. Use --set.")
    return rest if dot and scope.lower() == model.lower() else key


def scopes(settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """`{"BPR.epochs": 5}` as `{"bpr": {"epochs": 5}}`."""
    for key in settings:
        if "." not in key:
            raise UserError(f"The setting '{key}' needs a prefix: <Model>.{key}, dataset.{key} or protocol.{key}.")
    return nest({"{}.{}".format(key.split(".")[0].lower(), key.split(".", 1)[1]): v for key, v in settings.items()})


def plan_jobs(
    models: Sequence[Model], settings: Mapping[str, Any], seed: int, configs: Sequence[Path | str] = ()
) -> list[Job]:
    """Check every name and setting before any work starts. `settings` wins over the files in `configs`."""
    from recsys_plugins.models.registry import find_model, model_names  # imports torch

    if not 0 <= seed <= MAX_SEED:
        raise UserError(f"The seed must be between 0 and {MAX_SEED}.")
    specs = {spec.source: spec for spec in map(find_model, dict.fromkeys(models))}.values()
    names = [spec.name.lower() for spec in specs]
    if len(set(names)) < len(names):
        raise UserError("Two of these models have the same name. Rename one class, or their results would mix.")
    if any(map(is_hybrid_name, names)):
        raise UserError(f"Hybrids are saved under the name {HYBRID}. Give your class another.")
    by_scope = merge(_read_configs(configs, names), scopes(settings))
    for scope in sorted(by_scope.keys() - {*names, *_DATA_SCOPES}):
        if scope not in map(str.lower, model_names()):
            raise unknown("prefix of a setting", scope, [*_DATA_SCOPES, *(s.name for s in specs), *model_names()])
        idle = find_model(scope)
        idle.settings(by_scope[scope])
        logger.info(f"The settings for {idle.name} are not used, since it is not among the models to run.")
    return [_job(spec, by_scope.get(spec.name.lower(), {}), seed) for spec in specs]


def seeds_from(seed: int, count: int) -> range:
    if not 1 <= count <= MAX_JOBS or seed + count - 1 > MAX_SEED:
        raise UserError(f"--seeds must be from 1 to {MAX_JOBS:,}, and the last seed at most {MAX_SEED}.")
    return range(seed, seed + count)


def _job(spec: "ModelSpec", overrides: Mapping[str, Any], seed: int) -> Job:
    _name_settings_files(spec)
    settings = spec.settings(overrides).model_dump(mode="json", by_alias=True)
    code = spec.code.digests if spec.code else None
    implementation = fingerprint(code, spec.token, training_code_digest(), library_versions())
    return Job(spec.name, spec.source, settings, seed, code, implementation)


def _name_settings_files(spec: "ModelSpec") -> None:
    """The file that is read unasked, and those that were probably meant to be."""
    from recsys_plugins.models.registry import MODEL_CONFIGS, model_names  # imports torch

    if read := spec.settings_file():
        logger.info(f"Read {spec.name}'s settings from {read}.")
    others = {name.lower() for name in model_names()} - {spec.name.lower()}
    for file in sorted([*MODEL_CONFIGS.glob("*.*"), *MODEL_CONFIGS.parent.glob("*.y*ml")]):
        name = file.name.lower().partition(".")[0]
        if file != read and name not in others and get_close_matches(name, [spec.name.lower()], cutoff=0.8):
            logger.info(f"{file} is not read. {spec.name}'s settings belong in {MODEL_CONFIGS / spec.name}.yaml.")


def _read_configs(files: Sequence[Path | str], models: list[str]) -> dict[str, Any]:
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
        by_model = merge(by_model, {model: read_yaml(file)})
        logger.info(f"Read settings from {file}.")
    return by_model


def split_dataset(
    dataset: Source, protocol: str | Path, settings: Mapping[str, Any], data: Data | None = None
) -> Split:
    """`data` is the dataset, if it has been read already."""
    by_scope = scopes(settings)
    rules = load_protocol(protocol, by_scope.get("protocol", {}))
    require_metric(rules.lead_metric)
    if str(protocol).lower() not in PRESETS:
        logger.info(f"Read the protocol from {protocol}.")
    return with_chosen_fallback(make_split(data or load_data(dataset, by_scope.get("dataset", {})), rules))


def prepare_experiment(
    dataset: Source, protocol: str | Path, settings: Mapping[str, Any], out: Path | str, data: Data | None = None
) -> Experiment:
    split = split_dataset(dataset, protocol, settings, data)
    require_all_stages(split)
    experiment = Experiment.create(split, out)
    if next(iter(experiments_in(experiment.path.parent)), None) == experiment.path:
        end_attempt(out)  # whatever happens next, later commands read this same data
    save_origin(experiment, dataset, scopes(settings).get("dataset", {}))
    summary = split.info.summary
    dropped = "".join(f"; dropped {rows:,} rows: {reason}" for reason, rows in summary.dropped.items())
    logger.info(
        f"{summary.interactions:,} interactions of {summary.users:,} users with {summary.items:,} items{dropped}."
    )
    logger.info(f"Experiment: {experiment.path}")
    return experiment


def resolve_and_mark_started(models: Sequence[Model], request: Request, out: Path | str) -> ResolvedRequest:
    """`resolve_request` for a command whose runs later commands go on from, so that they notice if it fails."""
    begin_attempt(out, request.dataset)  # first, since a faulty RecBole file fails in `resolve_request`
    resolved = resolve_request(models, request)
    begin_attempt(out, resolved[0])  # again, now that the dataset has a name
    return resolved


def resolve_request(models: Sequence[Model], request: Request) -> ResolvedRequest:
    """The request, completed by RecBole's files among its configs and then by the defaults."""
    if request.configs:
        from recsys_plugins.workflows.recbole_files import with_recbole_files  # imports torch

        request = with_recbole_files(request, models)
    return (
        DEFAULT_DATASET if request.dataset is None else request.dataset,
        DEFAULT_PROTOCOL if request.protocol is None else request.protocol,
        request.settings,
        DEFAULT_SEED if request.seed is None else request.seed,
        request.configs,
    )
