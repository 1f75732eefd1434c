"""What `recsys auto` knows beyond its runs. It is saved with the experiment, so that a report can say it too."""

from pathlib import Path
from typing import Self

from recsys_plugins.data.splitters.settings import Cut
from recsys_plugins.evaluation.statistics import Difference
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.settings import Settings
from recsys_plugins.store.documents import read_document, write_document
from recsys_plugins.store.experiment import Experiment, Run

AUTO_FOLDER = "auto"
_FILE = Path(AUTO_FOLDER, "outcome.json")


class PeriodCheck(Settings):
    """How a tuned model or a mix did against a simpler model in the periods before the validation set.

    Attributes:
        rival: The simpler model, such as "the default BuyAgain".
        starts: The start of each period, the earliest first.
        by_period: The lead metric minus the rival's in each period. The p-values are corrected for their number.
        overall: That difference over the periods together.
    """

    rival: str
    starts: list[Cut]
    by_period: list[Difference]
    overall: Difference

    @property
    def holds(self) -> bool:
        """Whether the model is ahead of its rival on average, and clearly behind it in no period."""
        return self.overall.mean > 0 and not any(gap.verdict == "worse" for gap in self.by_period)


class AutoRecord(Settings):
    """The outcome of the latest `auto` on an experiment.

    Attributes:
        runs: The folder names of the runs that it chose from.
        protocol_reason: Sentences that say which protocol was used, and why.
        skipped: Maps each step that lacked time to the reason.
        untried: The models among those steps.
        failed: Maps each step that failed for another cause to the reason.
        checks: The checks of each tuned model and mix, under a name such as "the tuned ALS" or "the boosted mix".
        winner_checked_as: The name under which the winner is in `checks`, or would be if it had been checked. It is
            None for a model with default settings, and for a protocol that has no earlier periods.
        bundle: The folder to which the winner was exported.
        refit: Whether the bundle was trained on all rows.
        served: What each model in the bundle can take from a request.
        item_column: The data's column of item ids, or None if it has no such column.
        filtered_items: The values that the dataset's filters already drop from that column.
    """

    runs: list[str]
    protocol_reason: str
    skipped: dict[str, str]
    untried: list[str]
    failed: dict[str, str]
    checks: dict[str, list[PeriodCheck]]
    winner_checked_as: str | None
    bundle: str
    refit: bool
    served: list[Capabilities]
    item_column: str | None
    filtered_items: list[str]

    def save(self, experiment: Experiment) -> None:
        write_document(experiment.path / _FILE, self.model_dump(mode="json"))

    @classmethod
    def load(cls, experiment: Experiment) -> Self | None:
        """Return the experiment's record, or None if `auto` has not finished on it or one of its runs was deleted."""
        if not (path := experiment.path / _FILE).is_file():
            return None
        record = cls(**read_document(path))
        return record if len(record.open_runs(experiment)) == len(record.runs) else None

    def open_runs(self, experiment: Experiment) -> list[Run]:
        """Return the runs that `auto` chose from. The experiment may have newer ones of the same models."""
        return [run for run in experiment.runs() if run.path.name in self.runs]
