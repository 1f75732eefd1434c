"""Open or refit the model of a saved run, after checking that its code is still the code that was evaluated."""

from recsys_plugins.console import logger, prints_to_stderr
from recsys_plugins.core.agreement import lists_agree
from recsys_plugins.core.lists import Lists
from recsys_plugins.data.split import PARTS, Split
from recsys_plugins.errors import UserError
from recsys_plugins.models.code import changed_files
from recsys_plugins.models.fitting import ModelConfig
from recsys_plugins.models.registry import ModelSpec, find_model
from recsys_plugins.models.trained import TrainedModel
from recsys_plugins.settings import validate
from recsys_plugins.store.experiment import Run
from recsys_plugins.store.migrations.version_1_scoring import as_evaluated

_SAMPLED_USERS = 64
_SAMPLED_RANKS = 10


def reopen(run: Run) -> TrainedModel:
    """Return a saved model as it was on the test set. An outside plugin that has changed since then is refused."""
    parts = run.record.trained_on
    trained = as_evaluated(_saved_config(run, parts).reopen(run.split, parts, run.weights()), run.record.capabilities)
    if _saved_spec(run).code:
        _require_saved_lists(run, trained)
    return trained


def refit_on_everything(run: Run, split: Split | None = None) -> TrainedModel:
    """Train a saved model again on all rows of `split`, by default the run's, for the epochs that validation chose."""
    if _saved_spec(run).code:
        reopen(run)  # This checks that an outside plugin still gives its saved lists.
    logger.info(f"Refitting {run.model} on all interactions.")
    return _saved_config(run, PARTS).fit(split or run.split, epochs=run.record.best_epoch)[0]


def _saved_spec(run: Run) -> ModelSpec:
    """Return the registry's entry for the run's model. Raises a `UserError` if a plugin's files have changed."""
    if run.record.source is None:
        raise UserError(f"{run.model} has only saved lists, and no trained model to open.")
    spec = find_model(run.record.source)
    if changed := changed_files(run.record.code, spec.code):
        raise _changed_model(run, f"{changed} has changed since then")
    return spec


def _saved_config(run: Run, parts: tuple[str, ...]) -> ModelConfig:
    spec, settings = _saved_spec(run), run.resolved_settings(parts)
    return ModelConfig(spec.model_class, validate(spec.schema, settings, spec.name), run.record.seed or 0)


def _changed_model(run: Run, evidence: str) -> UserError:
    return UserError(
        f"{run.model} is no longer the model that was evaluated: {evidence}. Undo the change, or run the model again."
    )


@prints_to_stderr()
def _require_saved_lists(run: Run, trained: TrainedModel) -> None:
    """Compare some users' lists with the saved ones.

    This notices changes that digests of the code cannot, such as those of a data file or of a notebook's variable.
    """
    stage = run.split.stage("test")
    users = stage.users[:: max(len(stage.users) // _SAMPLED_USERS, 1)]

    def new_lists() -> Lists:
        return trained.lists(stage, users, run.split.protocol.list_depth).take(users, _SAMPLED_RANKS)

    saved, lists = run.lists("test").take(users, _SAMPLED_RANKS), new_lists()
    # A model that draws its scores at random does not even agree with itself, and is not refused.
    if not lists_agree(saved, lists) and lists_agree(lists, new_lists()):
        raise _changed_model(run, "it does not give its saved lists, so its code or its inputs have changed")
