"""What a comparison means for someone who wants to ship its winner. `recsys auto` and the report both say this."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from recsys_plugins.evaluation.statistics import Difference
from recsys_plugins.report.commands import command
from recsys_plugins.report.list_tables import most_listed_table, sample_lists_table
from recsys_plugins.report.tables import Table, difference_text, metric_label
from recsys_plugins.store.auto_record import AutoRecord, PeriodCheck
from recsys_plugins.store.experiment import Experiment, Run
from recsys_plugins.store.hybrid_settings import saved_members
from recsys_plugins.workflows.comparing import Comparison, Standing, compare


@dataclass(frozen=True, eq=False)
class Conclusions:
    """The winner of a comparison, what it gains over popularity, and what its lists look like.

    Attributes:
        comparison: A comparison whose baseline is the model to ship, which is the default of `compare`.
        auto: What `recsys auto` saved, if it made that comparison.
    """

    comparison: Comparison
    auto: AutoRecord | None = None

    @classmethod
    def of_auto(cls, experiment: Experiment) -> Self | None:
        """Return the conclusions of the latest `auto` on an experiment, from its own runs, or None if there is none."""
        record = AutoRecord.load(experiment)
        return cls(compare(experiment, record.open_runs(experiment)), record) if record else None

    @cached_property
    def popular(self) -> Standing | None:
        """The popularity model, such as Pop or Trending, that is best on the test set, or None if none was compared."""
        return max(self._popularity_models, key=lambda model: model.test[self.comparison.metric], default=None)

    @cached_property
    def gain(self) -> Difference | None:
        """The winner's test metric minus that of `popular`. It is None if the winner is a popularity model itself."""
        if self._winner in self._popularity_models or self.popular is None or (gap := self.popular.difference) is None:
            return None
        # The comparison has this difference the other way round. Reversing it keeps one p-value for the pair.
        baseline = self.popular.test[self.comparison.metric]
        return replace(
            gap, mean=-gap.mean, relative=-gap.mean / baseline if baseline else None, ci=(-gap.ci[1], -gap.ci[0])
        )

    @property
    def simpler_ties(self) -> list[str]:
        """The models that are simpler than the winner and not clearly different on test, the simplest first."""
        tied = [model for model in self.comparison.standings if model.name in self.comparison.verdict.tied]
        simpler = [model for model in tied if _complexity(model.run) < _complexity(self._winner.run)]
        return [model.name for model in sorted(simpler, key=lambda model: _complexity(model.run))]

    def sentences(self) -> list[str]:
        """Return the conclusions in plain words, with one or more sentences in each entry."""
        opening = [self.comparison.verdict.caveat, self.auto.protocol_reason if self.auto else ""]
        return [
            *filter(None, opening),
            *self._verdict_sentences(),
            *self._period_sentences(),
            *self._repeat_sentences(),
            *self.limit_sentences(),
            *self.unfinished_sentences(),
        ]

    def tables(self) -> list[Table]:
        """Return a few of the winner's test lists, and the items that it lists most. Neither names a user."""
        run, auto = self._winner.run, self.auto
        if run.split.protocol.exclude_self:
            return []  # The items are the users themselves.
        lists = run.lists("test").resized(self.comparison.k)
        column, filtered = (auto.item_column, auto.filtered_items) if auto else (None, [])
        return [sample_lists_table(run, lists), most_listed_table(run, lists, column, filtered)]

    @property
    def _winner(self) -> Standing:
        return self.comparison.winner

    @property
    def _popularity_models(self) -> list[Standing]:
        return [model for model in self.comparison.standings if model.run.record.capabilities.popularity]

    def _verdict_sentences(self) -> Iterator[str]:
        verdict, mixer = self.comparison.verdict, saved_members(self._winner.run)[0]
        yield f"The winner is {verdict.winner}{f' ({mixer.describe()})' if mixer else ''}: {verdict.reason}."
        figure, gain = f"Its test {metric_label(verdict.metric)} is {verdict.test:.4f}.", self.gain
        if gain and self.popular:
            yield f"{figure} Its gain over the best popularity model, {self.popular.name}, is {difference_text(gain)}."
        else:
            yield figure
        if gain and gain.ci[0] > 0 and not gain.significant:
            count = len(self.comparison.standings) - 1
            yield f"One of {count} models may gain that much by luck. p allows for this; the interval does not."
        yield from self._popularity_sentences()
        if simpler := self.simpler_ties:
            yield f"On test it is a tie with the simpler {_listed(simpler)}, which may serve as well."
        if others := [name for name in verdict.tied if name not in simpler]:
            yield f"On test it is {'also ' if simpler else ''}a tie with {_listed(others)}."
        if verdict.better:
            yield f"On the test set, these models did clearly better: {', '.join(verdict.better)}. {verdict.next_step}"

    def _popularity_sentences(self) -> Iterator[str]:
        if self.gain and self.gain.verdict != "better":
            yield "It does not clearly beat popularity on test."
        elif self._winner in self._popularity_models and len(self._popularity_models) < len(self.comparison.standings):
            finding = "Nothing clearly beats popularity on validation among the models that were run"
            if self.auto and self.auto.untried:
                yield f"{finding}. That says nothing about {_listed(self.auto.untried)}, for which there was no time."
            else:
                yield f"{finding}." if self.comparison.verdict.better else f"{finding}, so bestsellers may do as well."

    def _period_sentences(self) -> Iterator[str]:
        if self.auto is None:
            return
        if (name := self.auto.winner_checked_as) in self.auto.checks:
            leads = [f"by {_relative(check.overall)} over {check.rival}" for check in self.auto.checks[name]]
            yield f"It holds up in the two periods before validation, where it leads {_listed(leads)}."
        elif name:
            yield "It could not be checked in earlier periods, so its lead may be particular to one period."
        for candidate, checks in self.auto.checks.items():
            if failed := next((check for check in checks if not check.holds), None):
                yield f"{candidate[0].upper()}{candidate[1:]} was set aside, because {_failure_text(failed)}."

    def _repeat_sentences(self) -> Iterator[str]:
        figures, split = self._winner.breakdowns.get("repeats", {}), self.comparison.experiment.split
        rivals = [] if self._winner in self._popularity_models else self._popularity_models
        groups = {"repeat": f"that the {split.user_noun} had before", "new": f"that are new to the {split.user_noun}"}
        for group in (group for group in groups if group in figures):
            sentence = f"On items {groups[group]}, it scores {figures[group]:.4f}"
            if rivals:
                best, name = max((rival.breakdowns["repeats"][group], rival.name) for rival in rivals)
                relation = "above" if figures[group] > best else "below" if figures[group] < best else "level with"
                sentence += f", which is {relation} {name} with {best:.4f}"
            yield f"{sentence}."
        if split.protocol.keeps_every_event:
            yield (
                "Its lists can hold items from the history, so a cart may get its own items back. For a cart or a row "
                "of new items, send only=new with the request. 'recsys compare --only new' grades such lists."
            )

    def limit_sentences(self) -> Iterator[str]:
        """Yield what the winner cannot do."""
        trained = [run.record.capabilities for run in saved_members(self._winner.run)[1] if run.kind == "model"]
        served = self.auto.served if self.auto else trained
        unable = {
            "follow a visitor's history, so visitors get the popular items": not any(can.history for can in served),
            "use a new user's features": not any(can.features for can in served),
            "recommend an item that nobody has had yet": not any(can.new_items for can in trained),
            "recommend an item that the user already has": not self._winner.run.split.protocol.repeats,
        }
        if trained and (limits := [limit for limit, holds in unable.items() if holds]):
            yield f"It cannot {'; or '.join(limits)}."

    def unfinished_sentences(self) -> Iterator[str]:
        """Yield what `auto` had no time for, and what failed."""
        if self.auto is None:
            return
        if skipped := self.auto.skipped:
            yield f"Left out for lack of time: {', '.join(skipped)}. To try these, repeat with more --minutes."
        for step, reason in self.auto.failed.items():
            yield f"{step} failed: {reason}"
        if not self.auto.refit:
            where = self.comparison.experiment.path
            refit = command("export", self._winner.name, "--to", self.auto.bundle, "--experiment", where)
            yield f"There was no time to refit it, so the bundle has the evaluated weights. To refit it: {refit}"


def _complexity(run: Run) -> int:
    """Order runs by the work of keeping them live: popularity, no epochs, epochs, and a hybrid."""
    if run.record.capabilities.popularity:
        return 0
    return 3 if run.kind == "hybrid" else 2 if run.record.curve else 1


def _failure_text(check: PeriodCheck) -> str:
    periods = [f"{_relative(gap)} from {start}" for start, gap in zip(check.starts, check.by_period, strict=True)]
    return f"it does not hold up in earlier periods against {check.rival}: {_listed(periods)}"


def _relative(gap: Difference) -> str:
    return f"{gap.mean:+.4f}" if gap.relative is None else f"{gap.relative:+.1%}"


def _listed(words: list[str]) -> str:
    """Join words as a sentence does: "A, B and C"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
