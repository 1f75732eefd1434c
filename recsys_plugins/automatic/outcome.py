"""What `auto` found, for programs and in plain words."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from recsys_plugins.automatic.budget import PROMISED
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
    """The outcome of `auto`.

    Attributes:
        results: Each model's run, tuned where there was time, and then a mix of them if one gains.
        skipped: The steps that lacked time, each with the reason.
        comparison: Of those runs, with popularity as the baseline. Its verdict names the winner.
        manifest: What the `bundle` holds.
        report: The report's file, or None if it was not written.
        commands: Shell lines that give the same result in an empty folder, without a clock.
        seconds: How long this call took, beside its budget of `minutes`.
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
        return self.comparison.winner.run

    @property
    def gain(self) -> Difference | None:
        """Over popularity, on test. None if popularity is the winner."""
        return self.comparison.winner.difference

    def to_frame(self) -> pd.DataFrame:
        """One row for each run, as `Run.row` gives it."""
        return self.results.to_frame()

    def to_json(self) -> dict[str, Any]:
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
        """A few sentences: the winner, its gain over popularity, what it cannot do, and how to serve it."""
        return [self.protocol_reason, *self._verdict(), *self._limits(), *self._unfinished(), *self._next_steps()]

    def _verdict(self) -> Iterator[str]:
        verdict, mixer = self.comparison.verdict, saved_members(self.winner)[0]
        yield f"The winner is {verdict.winner}{f' ({mixer.describe()})' if mixer else ''}: {verdict.reason}."
        figure = f"Its test {metric_label(verdict.metric)} is {verdict.test:.4f}"
        gaps = [standing.difference for standing in self.comparison.standings if standing.difference]
        if gain := self.gain:
            yield f"{figure}. Its gain over popularity is {difference_text(gain)}."
            if gain.ci[0] > 0 and not gain.significant:
                yield f"One of {len(gaps)} models may gain that much by luck. p allows for this; the interval does not."
        else:
            yield f"{figure}."
        if not any(gap.verdict == "better" for gap in gaps):
            yield "Nothing clearly beats popularity, of the models that were run. The bestsellers may serve as well."
        elif gain is None or gain.verdict != "better":
            yield "It does not clearly beat popularity on test, though another model does."
        if verdict.better:
            yield f"Clearly better on test, though not on validation: {', '.join(verdict.better)}."

    def _limits(self) -> Iterator[str]:
        served, split = [member.capabilities for member in self.manifest.members], self.results.experiment.split
        unable = {
            "follow a visitor's history, so visitors get the popular items": not any(own.history for own in served),
            "use a new user's features": not any(own.features for own in served),
            "recommend an item that nobody has had yet": not any(
                run.record.capabilities.new_items for run in saved_members(self.winner)[1]
            ),
            "recommend an item that the user already has": not split.protocol.repeats,
        }
        if limits := [limit for limit, holds in unable.items() if holds]:
            yield f"It cannot {'; or '.join(limits)}."

    def _unfinished(self) -> Iterator[str]:
        if self.skipped:
            yield f"Left out for lack of time: {', '.join(self.skipped)}. Repeat with more --minutes to go on."
        for step, reason in self.results.failed.items():
            yield f"{step} failed: {reason}"
        if self.seconds > PROMISED * 60 * self.minutes:
            yield f"It took {self.seconds / 60:.1f} minutes: the budget was too short to read the data and export."

    def _next_steps(self) -> Iterator[str]:
        place = ["--experiment", self.results.experiment.path]
        if not self.manifest.refit:
            refit = command("export", self.winner.model, "--to", self.bundle, *place)
            yield f"There was no time to refit it, so the bundle has the evaluated weights. To refit it: {refit}"
        yield f"The report is {self.report}." if self.report else f"To write the report: {command('report', *place)}"
        yield f"To serve it: {command('serve', self.bundle)}"
