"""The result of `auto`, as an object for programs and as sentences for people."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from recsys_plugins.automatic.budget import MAX_OVERRUN
from recsys_plugins.evaluation.statistics import Difference
from recsys_plugins.report.commands import command
from recsys_plugins.report.tables import difference_text, metric_label
from recsys_plugins.retrieval.manifest import Manifest
from recsys_plugins.store.experiment import Run
from recsys_plugins.store.hybrid_settings import saved_members
from recsys_plugins.workflows.comparing import Comparison
from recsys_plugins.workflows.running import Results


@dataclass(frozen=True, eq=False, repr=False)
class AutoResults:
    """The result of `auto`.

    Attributes:
        results: Each model's run, tuned if there was time. A hybrid's run comes last, if one beat its best member.
        skipped: Maps each step that ran out of time to the reason. Steps that failed otherwise are in `results.failed`.
        comparison: The comparison of those runs, with popularity as the baseline. Its verdict names the winner.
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
    comparison: Comparison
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
    def winner(self) -> Run:
        """The run that was exported. It was chosen on the validation set."""
        return self.comparison.winner.run

    @property
    def gain(self) -> Difference | None:
        """The winner's difference from popularity on the test set, or None if popularity itself won."""
        return self.comparison.winner.difference

    def to_frame(self) -> pd.DataFrame:
        """Return a table with one row for each run, which holds its validation and test metrics."""
        return self.results.to_frame()

    def to_json(self) -> dict[str, Any]:
        """Return the document that `recsys auto --json` prints."""
        return self.results.to_json() | {
            "winner": self.winner.model,
            "gain": self.gain and asdict(self.gain) | {"significant": self.gain.significant},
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
        findings = [*self._verdict_sentences(), *self._limit_sentences(), *self._unfinished_sentences()]
        opening = filter(None, [self.comparison.verdict.caveat, self.protocol_reason])
        return [*opening, *findings, *self._next_step_sentences()]

    def _verdict_sentences(self) -> Iterator[str]:
        verdict, mixer = self.comparison.verdict, saved_members(self.winner)[0]
        yield f"The winner is {verdict.winner}{f' ({mixer.describe()})' if mixer else ''}: {verdict.reason}."
        figure, gain = f"Its test {metric_label(verdict.metric)} is {verdict.test:.4f}.", self.gain
        yield f"{figure} Its gain over popularity is {difference_text(gain)}." if gain else figure
        gaps = [standing.difference for standing in self.comparison.standings if standing.difference]
        if gain and gain.ci[0] > 0 and not gain.significant:
            yield f"One of {len(gaps)} models may gain that much by luck. p allows for this; the interval does not."
        if not any(gap.verdict == "better" for gap in gaps):
            yield "Nothing clearly beats popularity among the models that were run, so bestsellers may do as well."
        elif gain is None or gain.verdict != "better":
            yield "It does not clearly beat popularity on test, though another model does."
        if verdict.better:
            yield f"These models did clearly better on test, but not on validation: {', '.join(verdict.better)}."
            yield verdict.next_step

    def _limit_sentences(self) -> Iterator[str]:
        served, split = [member.capabilities for member in self.manifest.members], self.results.experiment.split
        records = [run.record for run in saved_members(self.winner)[1]]
        unable = {
            "follow a visitor's history, so visitors get the popular items": not any(can.history for can in served),
            "use a new user's features": not any(can.features for can in served),
            "recommend an item that nobody has had yet": not any(r.capabilities.new_items for r in records),
            "recommend an item that the user already has": not split.protocol.repeats,
        }
        if limits := [limit for limit, holds in unable.items() if holds]:
            yield f"It cannot {'; or '.join(limits)}."

    def _unfinished_sentences(self) -> Iterator[str]:
        if self.skipped:
            yield f"Left out for lack of time: {', '.join(self.skipped)}. To try these, repeat with more --minutes."
        for step, reason in self.results.failed.items():
            yield f"{step} failed: {reason}"
        if self.seconds > MAX_OVERRUN * 60 * self.minutes:
            yield f"It took {self.seconds / 60:.1f} minutes: the budget was too short to read the data and export."

    def _next_step_sentences(self) -> Iterator[str]:
        where = ["--experiment", self.results.experiment.path]
        if not self.manifest.refit:
            refit = command("export", self.winner.model, "--to", self.bundle, *where)
            yield f"There was no time to refit it, so the bundle has the evaluated weights. To refit it: {refit}"
        yield f"The report is {self.report}." if self.report else f"To write the report: {command('report', *where)}"
        yield f"To serve it: {command('serve', self.bundle)}"
