"""The report's opening screen, which says in plain words what to ship. Its findings come from `Conclusions`."""

from collections.abc import Iterator
from dataclasses import replace

from recsys_plugins.evaluation.revenue import REVENUE
from recsys_plugins.report.blocks import Blocks, Commands, Definitions, Headline
from recsys_plugins.report.commands import command
from recsys_plugins.report.conclusions import Conclusions
from recsys_plugins.report.glossary import describe_model
from recsys_plugins.report.sections import results
from recsys_plugins.report.tables import counted, evaluated_text
from recsys_plugins.report.view import ExperimentView
from recsys_plugins.store.auto_record import AutoRecord

# A test on fewer users than this gets a warning.
_FEW_USERS = 50
_NO_TITLES = "These are ids, since the data has no titles. To add a file of titles, use --set dataset.items=FILE."


def blocks(view: ExperimentView) -> Blocks:
    """Yield the model to ship, the answers to a shop owner's questions, sample lists, and then the details."""
    if not view.runs:
        yield results.headline(view)
        return
    record = AutoRecord.load(view.experiment)
    # If other models were run besides auto's, the opening covers them all, and auto's own conclusions follow it.
    only_auto = record and {run.identity for run in record.open_runs(view.experiment)} == _identities(view)
    conclusions = Conclusions(view.comparison, record if only_auto else None)
    yield _headline(view, conclusions)
    answers = {
        "Against bestsellers": _gain(view, conclusions),
        "How sure that is": _certainty(view, conclusions),
        "Money": _revenue(view, conclusions),
        "Over time": _backtests(view),
        "What it cannot do": conclusions.limit_sentences(),
        "What was left undone": conclusions.unfinished_sentences(),
    }
    entries = {question: text for question, sentences in answers.items() if (text := " ".join(sentences))}
    tables = [replace(table, wide=False) for table in conclusions.tables()]
    yield Definitions(entries, "In short", wide=False)
    yield from (replace(table, notes=[] if any(view.split.items.titles) else [_NO_TITLES]) for table in tables[:1])
    details = [text for text in conclusions.sentences() if not any(text in entry for entry in entries.values())]
    yield Definitions({"The task": _task(view), "The findings": "\n".join(details)}, "In detail", wide=False)
    yield from tables[1:]
    if not only_auto and (earlier := Conclusions.of_auto(view.experiment)):
        yield Definitions({"It compared only its own runs": "\n".join(earlier.sentences())}, "What recsys auto found")
    if conclusions.popular is None and (lines := view.commands_to_add("Pop")):
        yield Commands("To measure the gain over bestsellers:", lines)
    if _has_revenue(view) and not view.metric.startswith(REVENUE):
        yield Commands("To choose the model by revenue:", [view.commands.reading("compare", "--metric", REVENUE)])


def _identities(view: ExperimentView) -> set[str]:
    return {run.identity for run in view.runs}


def _headline(view: ExperimentView, conclusions: Conclusions) -> Headline:
    winner = view.comparison.winner
    text = f"Ship {winner.name}. {describe_model(winner.run)}"
    if conclusions.auto:
        return Headline(text, command("serve", conclusions.auto.bundle))
    return Headline(text, results.headline(view).command)


def _task(view: ExperimentView) -> str:
    """Return sentences on what the models had to predict."""
    split, protocol = view.split, view.split.protocol
    if split.grades_clicks:
        task = "Some sessions were hidden from the models, which had to predict each click from the clicks before it."
    else:
        task = "Some of the users' events were hidden from the models, which had to predict their items."
    if protocol.target_events:
        task += (
            f" Only {' and '.join(protocol.target_events)} events count as correct. The models learn from all kinds."
        )
    return task


def _gain(view: ExperimentView, conclusions: Conclusions) -> Iterator[str]:
    winner, popular, gain, hit = view.comparison.winner, conclusions.popular, conclusions.gain, f"hit@{view.k}"
    if popular is None:
        yield "This is not known, because no list of bestsellers was tested."
    elif gain is None:
        yield f"There is no gain, because {winner.name} is a list of bestsellers itself."
        leader = view.comparison.standings[0]
        if (gap := leader.difference) and gap.relative and gap.relative > 0 and not gap.significant:
            yield f"{leader.name} scored {gap.relative:.0%} higher on the test, but that may be chance."
    elif gain.relative is None:
        yield f"It scores {gain.mean:.4f}, where bestsellers ({popular.name}) score 0."
    else:
        size = f"{abs(gain.relative):.0%} {'lower' if gain.mean < 0 else 'higher'}"
        yield f"It scores {size} than bestsellers ({popular.name}), by {view.metric_label}."
    if view.split.grades_clicks:
        found = f"the next click's item for {winner.test[hit]:.0%} of the clicks"
    else:
        found = f"something that the user went on to choose for {winner.test[hit]:.0%} of the users"
    rival = f", against {popular.test[hit]:.0%} for bestsellers" if popular and gain else ""
    yield f"{winner.name}'s list of {view.k} held {found}{rival}."


def _certainty(view: ExperimentView, conclusions: Conclusions) -> Iterator[str]:
    verdict, gain, stage = view.comparison.verdict, conclusions.gain, view.split.stage("test")
    too_few = (
        ", which is too few to show any but a large difference"
        if stage.count_users(stage.evaluated) < _FEW_USERS
        else ""
    )
    yield f"It was measured on {evaluated_text(view.split, 'test')}{too_few}."
    yield from filter(None, [verdict.caveat, view.split.info.caveat])
    if gain and conclusions.popular:
        yield f"The difference from bestsellers {'is more than' if gain.significant else 'may be'} chance."
        # The interval is not given in percent, because that would ignore how uncertain the bestsellers' score is.
        scores, (low, high) = f"{verdict.test:.3f} against {conclusions.popular.test[view.metric]:.3f}", gain.ci
        yield f"The scores are {scores}, and the true difference probably lies from {low:+.3f} to {high:+.3f}."
    if verdict.better:
        yield f"Beware: {counted(len(verdict.better), 'other model')} did clearly better on the test."
    if verdict.tied:
        yield f"The test cannot tell it from {len(verdict.tied)} of the other models."
    if verdict.clear:
        yield "Every other model did clearly worse."


def _has_revenue(view: ExperimentView) -> bool:
    return f"{REVENUE}@{view.k}" in view.comparison.winner.test


def _revenue(view: ExperimentView, conclusions: Conclusions) -> Iterator[str]:
    if _has_revenue(view):
        metric, popular = f"{REVENUE}@{view.k}", conclusions.popular
        rival = f", against {popular.test[metric]:.0%} for bestsellers" if popular and conclusions.gain else ""
        # Where views or clicks are graded too, their prices count although nobody paid them.
        split = view.split
        only_sales = split.protocol.target_events or not (len(split.info.event_kinds) > 1 or split.grades_clicks)
        whole = "the money spent" if only_sales else "the value of all chosen items, bought or not"
        yield f"Of {whole}, {view.comparison.winner.test[metric]:.0%} went on items in its lists{rival}."
        yield "Nobody was shown these lists, so only a live test can measure added sales."


def _backtests(view: ExperimentView) -> Iterator[str]:
    for backtest in view.backtests:
        winner, periods = backtest.verdict.winner, counted(len(backtest.periods), "period")
        if winner == view.comparison.winner.name:
            yield f"A backtest over {periods} also chooses {winner}."
        else:
            yield f"A backtest of {', '.join(backtest.models)} over {periods} chooses {winner}."
            yield "This summary rests on only one of those periods."
