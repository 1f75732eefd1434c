"""The result of `auto`, as an object for programs and as sentences for people."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from recsys_plugins.automatic.budget import MAX_OVERRUN
from recsys_plugins.evaluation.statistics import Difference
from recsys_plugins.report.commands import command
from recsys_plugins.report.conclusions import Conclusions
from recsys_plugins.retrieval.manifest import Manifest
from recsys_plugins.store.experiment import Run
from recsys_plugins.workflows.comparing import Comparison
from recsys_plugins.workflows.running import Results


@dataclass(frozen=True, eq=False, repr=False)
class AutoResults:
    """The result of `auto`.

    Attributes:
        results: Each model's run, tuned if that held up. A hybrid's run comes last, if one beat its best member.
        skipped: Maps each step that ran out of time to the reason. Steps that failed otherwise are in `results.failed`.
        conclusions: What follows from those runs, as sentences and as tables of the winner's lists.
        protocol_reason: A sentence that says which protocol was used, and why.
        bundle: The folder to which the winner was exported.
        manifest: The description of that bundle, which includes whether the winner was refitted on all rows.
        report: The path of the HTML report, or None if it was not written.
        commands: Shell commands that give the same result in an empty folder, without a time limit.
        seconds: How long this call took.
        minutes: The time budget that the call was given.
    """

    results: Results
    skipped: dict[str, str]
    conclusions: Conclusions
    protocol_reason: str
    bundle: Path
    manifest: Manifest
    report: Path | None
    commands: list[str]
    seconds: float
    minutes: float

    def __repr__(self) -> str:
        return f"<AutoResults on {self.results.experiment.path.name}. {self.comparison.verdict}>"

    @property
    def comparison(self) -> Comparison:
        """The comparison of the runs, with the winner as the baseline."""
        return self.conclusions.comparison

    @property
    def winner(self) -> Run:
        """The run that was exported. It was chosen on the validation set."""
        return self.comparison.winner.run

    @property
    def gain(self) -> Difference | None:
        """The winner's difference from the better of Pop and Trending on the test set, or None if one of them won."""
        return self.conclusions.gain

    def to_frame(self) -> pd.DataFrame:
        """Return a table with one row for each run, which holds its validation and test metrics."""
        return self.results.to_frame()

    def to_json(self) -> dict[str, Any]:
        """Return the document that `recsys auto --json` prints. It has the keys of `recsys run --json`, and these.

        - `winner` is the `model` of one of the `results`.
        - `gain` is its difference from the `baseline`, with `ci` and `p_value`. It is null if Pop or Trending won.
        - `verdict` is as in `compare`, with the models that are `tied`, `better` and `worse` on the test set.
        - `breakdowns` has each model's figures by group, with repeat and new items under `repeats`.
        - `checks` has the results in earlier periods. For each `candidate` and `rival`, it gives the differences
          `by_period` and `overall`, and whether the candidate `holds`.
        - `tables` has the sample lists and the most-listed items, each with `title`, `header`, `rows` and `notes`.
        - `skipped` has the `step` and `reason` of everything that lacked time. Other failures are in `failed`.
        - `bundle` is the bundle's folder, and `refit` says whether its model was trained again on all rows.
        - `report` is the report's file, or null if there was no time for it.
        - `protocol_reason`, `summary` and `commands` are what the command prints, and `seconds` is the time it took.
        """
        popular, record = self.conclusions.popular, self.conclusions.auto
        return self.results.to_json() | {
            "winner": self.winner.model,
            "gain": self.gain and self.gain.to_json() | {"baseline": popular and popular.name},
            "verdict": self.comparison.verdict.to_json(),
            "breakdowns": {model.name: model.breakdowns for model in self.comparison.standings},
            "checks": [
                {"candidate": candidate, **check.model_dump(mode="json"), "holds": check.holds}
                for candidate, checks in (record.checks if record else {}).items()
                for check in checks
            ],
            "tables": [
                {"title": table.title, "header": table.header, "rows": table.rows, "notes": table.notes}
                for table in self.conclusions.tables()
            ],
            "protocol_reason": self.protocol_reason,
            "skipped": [{"step": step, "reason": reason} for step, reason in self.skipped.items()],
            "bundle": str(self.bundle),
            "refit": self.manifest.refit,
            "report": self.report and str(self.report),
            "commands": self.commands,
            "seconds": self.seconds,
            "summary": self.summary(),
        }

    def summary(self) -> list[str]:
        """Return sentences on the winner, its gain over popularity, what it cannot do, and how to serve it."""
        return [*self.conclusions.sentences(), *self._next_step_sentences()]

    def _next_step_sentences(self) -> Iterator[str]:
        if self.seconds > MAX_OVERRUN * 60 * self.minutes:
            yield f"It took {self.seconds / 60:.1f} minutes, since the quick models and the export always finish."
        where = ["--experiment", self.results.experiment.path]
        yield f"The report is {self.report}." if self.report else f"To write the report: {command('report', *where)}"
        yield f"To serve it: {command('serve', self.bundle)}"
