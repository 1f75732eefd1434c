"""Which settings a search varies, and over what."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from recsys_plugins.console import logger
from recsys_plugins.errors import UserError
from recsys_plugins.execution.job import Job
from recsys_plugins.models.settings import Range, SearchSpace
from recsys_plugins.settings import read_yaml, validate
from recsys_plugins.workflows.jobs import model_setting_key

_EXAMPLE = "'learning_rate: {low: 0.0001, high: 0.01, log: true}' or 'embedding_size: [32, 64]'"


def pinned_keys(job: Job, settings: Mapping[str, Any]) -> list[str]:
    """The model's own among the keys of `--set`."""
    return [model_setting_key(job.model, key) for key in settings if key.lower().startswith(f"{job.model.lower()}.")]


def declared_space(job: Job, pinned: Collection[str]) -> SearchSpace:
    """What the model declares, without the `pinned` settings. It may be empty."""
    from recsys_plugins.models.registry import find_model  # imports torch

    return search_space(job, None, pinned) if find_model(job.source).search_space.keys() - set(pinned) else {}


def search_space(job: Job, given: Mapping[str, Any] | Path | str | None, pinned: Collection[str]) -> SearchSpace:
    """`given`, or else what the model declares, without the `pinned` settings."""
    from recsys_plugins.models.registry import find_model  # imports torch

    if given is None:
        given = find_model(job.source).search_space
    elif not isinstance(given, Mapping):
        if not Path(given).is_file():
            raise UserError(f"The search space {given} does not exist.")
        logger.info(f"Read the search space from {given}.")
        given = read_yaml(Path(given))
    entries = {model_setting_key(job.model, str(key)): values for key, values in given.items()}
    space = {key: _checked(job, key, values) for key, values in sorted(entries.items()) if key not in pinned}
    if not space:
        cause = "--set fixes all that there is to search" if entries else f"{job.model} has nothing to search"
        raise UserError(f"{cause}. Give --space a YAML file with lines such as {_EXAMPLE}.")
    return space


def _checked(job: Job, key: str, values: Any) -> Range | list[Any]:
    """Choices come back as their setting types them, so that a default among them is recognised."""
    if isinstance(values, Mapping):
        values = validate(Range, values, key)
    if isinstance(values, Range):
        if values.low >= values.high or (values.log and values.low <= 0):
            raise UserError(f"The range of {key} needs low below high and, with log, above zero.")
        ends = _typed(job, key, [values.low, values.high])
        if all(isinstance(end, int) for end in ends):
            return values.model_copy(update={"low": int(values.low), "high": int(values.high)})
        return values.model_copy(update={"low": float(values.low), "high": float(values.high)})
    if not isinstance(values, list) or not values:
        raise UserError(f"{key} needs a range or a list of choices, as in {_EXAMPLE}.")
    return _typed(job, key, values)


def _typed(job: Job, key: str, values: list[Any]) -> list[Any]:
    """A value that the defaults refuse may suit other values, so it is an error only if all are refused."""
    typed, mistakes = [], []
    for value in values:
        try:
            typed.append(job.with_settings({key: value}).setting(key))
        except UserError as mistake:
            typed.append(value)
            mistakes.append(mistake)
    if len(mistakes) == len(values):
        raise mistakes[0]
    return typed
