"""A trained model or hybrid in memory, and the three ways to get one: fit it, open a saved run, or refit a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from recsys_plugins.console import logger
from recsys_plugins.data.loading import DatasetSource
from recsys_plugins.data.split import Split
from recsys_plugins.pipeline.mixers import Mixer
from recsys_plugins.pipeline.recommending import Pipeline
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment, Run
from recsys_plugins.store.hybrid_settings import saved_members
from recsys_plugins.workflows.jobs import ConfigFiles, ModelReference, resolve_request, scopes, split_dataset
from recsys_plugins.workflows.refreshing import reading_settings

if TYPE_CHECKING:
    from recsys_plugins.models.trained import TrainedModel


class Recommender(Pipeline):
    """A trained model or hybrid in memory, ready to recommend. `fit` returns one, and `export` saves one.

    `Recommender(run)` opens a saved run with the weights that were evaluated. It needs only the experiment's folder.

    Args:
        run: A model's or a hybrid's run, such as `experiment.run("ALS")`.

    Attributes:
        run: The run that it was made from, or None if it comes from `fit`.
        split: The split that holds its data.
        trained_on_all_rows: False if it has the evaluated weights, which were trained without the held-out rows.
        reading: For a model from `fit`, the `dataset.*` settings that say what its rows mean. A bundle records them.
    """

    run: Run | None
    split: Split
    trained_on_all_rows: bool
    reading: dict[str, Any] = {}

    def __init__(self, run: Run) -> None:
        from recsys_plugins.workflows.saved_models import reopen  # imports torch

        mixer, runs = saved_members(run)
        self._assemble(run.model, run.split, {member.model: reopen(member) for member in runs}, mixer)
        self.run, self.trained_on_all_rows = run, False

    @classmethod
    def open(cls, model: str, out: Path | str = DEFAULT_OUT, experiment: Path | str | None = None) -> Self:
        """Open the newest saved run of a model.

        Args:
            model: The model's name in the results table.
            out: The folder in which experiments are saved.
            experiment: An experiment's folder. By default, the experiment in `out` that ran last.

        Returns:
            The model with the weights that were evaluated.
        """
        return cls((Experiment(experiment) if experiment else Experiment.latest(out)).run(model))

    @classmethod
    def of_fitted(
        cls, name: str, split: Split, models: Mapping[str, "TrainedModel"], mixer: Mixer | None, run: Run | None
    ) -> Self:
        """Make a recommender of `models` that were trained on all rows of `split`."""
        self = cls.__new__(cls)
        self._assemble(name, split, models, mixer)
        self.run, self.trained_on_all_rows = run, True
        for model, trained in models.items():
            for note in trained.notes:
                logger.warning(f"{model}: {note}")
        return self

    def _assemble(self, name: str, split: Split, models: Mapping[str, "TrainedModel"], mixer: Mixer | None) -> None:
        from recsys_plugins.models.serving import serving_member  # imports torch

        self.split, snapshot = split, DataSnapshot.of(split, with_unsold=True)
        members = [serving_member(model, trained, snapshot, split.unsold) for model, trained in models.items()]
        super().__init__(name, snapshot, members, mixer, split.protocol.list_depth)


def fit(
    model: ModelReference,
    dataset: DatasetSource | None = None,
    *,
    protocol: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    configs: ConfigFiles = (),
    **model_settings: Any,
) -> Recommender:
    """Train one model on all rows of a dataset, and keep it in memory. Nothing is evaluated or saved.

    No rows are held out, so training never stops early: a model trains for its `epochs` setting.

    Args:
        model: A name, `path/to/file.py:Class` or a class, as for `run`.
        dataset: A DataFrame, a known name, or the path of a table, a folder or a dataset YAML. By default ml-100k.
        protocol: A preset's name or a YAML file, which says what the model is for. With `next-basket`, for example,
            repeat purchases count and may be recommended. By default loo.
        settings: The keys of `--set`, such as `{"dataset.columns.user": "customer"}`.
        seed: The model's seed, by default 2020.
        configs: Files of settings, as for `run`.
        **model_settings: The model's settings without a prefix, such as `embedding_size=64`. They take precedence.

    Returns:
        The trained model. Call its `recommend`, or pass it to `export`.
    """
    from recsys_plugins.workflows.training import job_config  # imports torch

    request = resolve_request([model], dataset, protocol, settings, seed, configs)
    job = request.jobs[0].with_settings(model_settings)
    # Nothing is tested here, so the end of the test period does not apply.
    split = split_dataset(request.dataset, request.protocol, request.settings | {"protocol.test_until": None})
    fitted = Recommender.of_fitted(job.model, split, {job.model: job_config(job).fit(split)[0]}, None, None)
    fitted.reading = reading_settings(request.dataset, scopes(request.settings).get("dataset", {}))
    return fitted


def refit_run(run: Run, split: Split) -> Recommender:
    """Train a saved model or hybrid again on all rows of `split`, with the settings and epochs that were evaluated."""
    from recsys_plugins.workflows.saved_models import refit_on_everything  # imports torch

    mixer, runs = saved_members(run)
    models = {member.model: refit_on_everything(member, split) for member in runs}
    return Recommender.of_fitted(run.model, split, models, mixer, run)
