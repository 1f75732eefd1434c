"""The search space: which settings a search varies, and the values that each may take."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from recsys_plugins.console import logger
from recsys_plugins.errors import UserError
from recsys_plugins.execution.job import Job
from recsys_plugins.models.settings import Range, SearchSpace
from recsys_plugins.settings import read_yaml, validate
from recsys_plugins.workflows.jobs import DATA_SCOPES

_EXAMPLE = "'learning_rate: {low: 0.0001, high: 0.01, log: true}' or 'embedding_size: [32, 64]'"


def model_setting_key(model: str, key: str) -> str:
    """Return `key` without the model's prefix: both "BPR.epochs" and "epochs" give "epochs"."""
    scope, dot, rest = key.partition(".")
    if dot and scope.lower() in DATA_SCOPES:
        raise UserError(f"{key} would change the split, and figures of different splits do not compare. Use --set.")
    return rest if dot and scope.lower() == model.lower() else key


def pinned_keys(job: Job, settings: Mapping[str, Any]) -> list[str]:
    """Return the names of the model's settings that `--set` fixes, and that a search must therefore leave alone."""
    return [model_setting_key(job.model, key) for key in settings if key.lower().startswith(f"{job.model.lower()}.")]


def remaining_space(job: Job, given: Mapping[str, Any] | Path | str | None, pinned: Collection[str]) -> SearchSpace:
    """Return the `given` space, or else the declared one, without the `pinned` settings. It may be empty."""
    if given is None:
        given = job.spec().search_space
    elif not isinstance(given, Mapping):
        if not Path(given).is_file():
            raise UserError(f"The search space {given} does not exist.")
        logger.info(f"Read the search space from {given}.")
        given = read_yaml(Path(given))
    entries = {model_setting_key(job.model, str(key)): values for key, values in given.items()}
    return {key: _checked(job, key, values) for key, values in sorted(entries.items()) if key not in pinned}


def declared_space(job: Job, pinned: Collection[str]) -> SearchSpace:
    """Return the space that the model declares, without the `pinned` settings. It may be empty."""
    return remaining_space(job, None, pinned)


def search_space(job: Job, given: Mapping[str, Any] | Path | str | None, pinned: Collection[str]) -> SearchSpace:
    """Return what `remaining_space` does, but raise a `UserError` if it is empty."""
    if not (space := remaining_space(job, given, pinned)):
        all_fixed = pinned and (given or job.spec().search_space)
        cause = "--set fixes all that there is to search" if all_fixed else f"{job.model} has nothing to search"
        raise UserError(f"{cause}. Give --space a YAML file with lines such as {_EXAMPLE}.")
    return space


def _checked(job: Job, key: str, values: Any) -> Range | list[Any]:
    """Check one setting's range or choices, and return them in the setting's type, so that they equal its values."""
    if isinstance(values, Mapping):
        values = validate(Range, values, key)
    if isinstance(values, Range):
        if values.low >= values.high or (values.log and values.low <= 0):
            raise UserError(f"The range of {key} needs low below high and, with log, above zero.")
        ends = _typed(job, key, [values.low, values.high])
        number_type = int if all(isinstance(end, int) for end in ends) else float
        return values.model_copy(update={"low": number_type(values.low), "high": number_type(values.high)})
    if not isinstance(values, list) or not values:
        raise UserError(f"{key} needs a range or a list of choices, as in {_EXAMPLE}.")
    return _typed(job, key, values)


def _typed(job: Job, key: str, values: list[Any]) -> list[Any]:
    """Return the values converted to the setting's type, such as 32 for "32".

    A value that is invalid beside the other settings' defaults may be valid in another trial. So this raises an error
    only if all of the values are invalid.
    """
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
