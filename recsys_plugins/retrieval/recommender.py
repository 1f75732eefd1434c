"""A saved model or hybrid, opened once and asked many times."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Self

from recsys_plugins.data.split import Split
from recsys_plugins.hybrid.choice import saved_members
from recsys_plugins.pipeline.recommending import Pipeline
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.store.experiment import DEFAULT_OUT, Experiment, Run

if TYPE_CHECKING:
    from recsys_plugins.models.trained import TrainedModel


class Recommender(Pipeline):
    """The pipeline of a saved run, with the weights that were evaluated. It needs only the experiment's folder.

    Args:
        run: A model's or a hybrid's run, such as `experiment.run("ALS")`.
    """

    def __init__(self, run: Run) -> None:
        from recsys_plugins.workflows.training import reopen  # imports torch

        self.run, self.split = run, run.experiment.split
        super().__init__(**vars(assemble(run, self.split, reopen)))

    @classmethod
    def open(cls, model: str, out: Path | str = DEFAULT_OUT, experiment: Path | str | None = None) -> Self:
        """The model's newest run in `experiment`, or else in the experiment last run in `out`."""
        return cls((Experiment(experiment) if experiment else Experiment.latest(out)).run(model))


def assemble(run: Run, split: Split, train: Callable[[Run], "TrainedModel"]) -> Pipeline:
    """A run's pipeline over the users and items of `split`. `train` gives the model of each member's run."""
    from recsys_plugins.models.exporting import as_member  # these import torch
    from recsys_plugins.models.unsold import with_unsold

    (mixer, runs), snapshot = saved_members(run), DataSnapshot.of(split, with_unsold=True)
    models = ((member.model, train(member)) for member in runs)
    members = [with_unsold(as_member(name, model, snapshot), model, split.unsold) for name, model in models]
    return Pipeline(run.model, snapshot, members, mixer, split.protocol.list_depth)
