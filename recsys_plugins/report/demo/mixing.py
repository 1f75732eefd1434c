"""The Hybrid page, on which a visitor sets each model's share of a mixed list.

It shows only validation results, because choosing shares on the test set would make the test figure too high.
"""

import numpy as np
import streamlit as st

from recsys_plugins.errors import UserError
from recsys_plugins.hybrid.stages import stage_context
from recsys_plugins.hybrid.tuning import choose_members
from recsys_plugins.hybrid.validation import MixEvaluator
from recsys_plugins.pipeline.mixers.shares import Shares
from recsys_plugins.pipeline.sources import Source
from recsys_plugins.report.blocks import Commands
from recsys_plugins.report.demo import menus, widgets
from recsys_plugins.report.demo.lists import ItemList, ListEntry, side_by_side
from recsys_plugins.report.demo.view import DemoView
from recsys_plugins.report.reproduction import shares_option
from recsys_plugins.report.sections.hybrid import tuning_blocks
from recsys_plugins.report.tables import Table, evaluated_text, metric_label
from recsys_plugins.store.experiment import Run


def hybrid(view: DemoView) -> None:
    try:
        members = view.cached("mixable", lambda: choose_members(view.experiment, []))
    except UserError as mistake:
        widgets.draw(Commands(str(mistake), view.commands_to_add("ItemKNN", "ALS")))
        return
    tuning_number, tuned = _tuned_shares(view, members)
    controls, outcome = st.columns([2, 3], gap="large")
    with controls:
        widgets.note("In each round, each model in turn adds this many items that are not yet in the list.")
        start = tuned.shares if tuned else {run.model: 1 for run in members}
        sliders = {run.model: _slider(view, run.model, start.get(run.model, 0), tuning_number) for run in members}
        shares = {model: share for model, share in sliders.items() if share}
    if shares:
        mixer = Shares(shares=shares)
        with outcome:
            _show_mix(view, members, mixer, tuned)
        with controls:
            line = view.commands.reading("run-hybrid", *shares_option(mixer))
            widgets.draw(Commands("To run these shares on test:", [line]))
    else:
        with outcome:
            widgets.draw("Give at least one model a share.")
    widgets.draw(*view.cached("tunings", lambda: list(tuning_blocks(view))))


def _slider(view: DemoView, model: str, start: int, tuning_number: int) -> int:
    # Each tuning has sliders of its own, so a new one also resets those that the visitor has moved.
    state = widgets.persist(view, f"share of {model} in tuning {tuning_number} from {start}")
    return st.slider(widgets.escape_markdown(model), 0, view.k, start, **state)


def _show_mix(view: DemoView, members: list[Run], mixer: Shares, tuned: Shares | None) -> None:
    """Draw the validation score of the visitor's shares beside the tuned ones, and one user's mixed list."""
    evaluator = view.cached("evaluator", lambda: MixEvaluator(members, max(view.split.protocol.topk)))
    mixes = {"Your shares": mixer} | ({f"Tuned: {tuned.describe()}": tuned} if tuned else {})
    scores = {name: evaluator.metrics(mix) for name, mix in mixes.items()}
    for method, tuning in view.newest_tunings.items():
        if not isinstance(tuning.choice.mixer, Shares):
            scores[f"Tuned {method}, cross-fitted"] = tuning.cross_fitted
    scores[f"Best single model: {members[0].model}"] = members[0].record.valid
    metrics = list(dict.fromkeys([view.metric, view.revenue_metric or view.metric]))
    rows = [[name, *map(figures.get, metrics)] for name, figures in scores.items()]
    full = f"The list is full after {view.k} items, so the last shares go unused. Lower one above them."
    # This is a note of the table. As an element above it, it would move the table, which then shows twice for a moment.
    notes = [full] if sum(mixer.shares.values()) > view.k else []
    title = f"Validation score over {evaluated_text(view.split, 'valid')}"
    widgets.draw(Table("mix", title, ["", *map(metric_label, metrics)], rows, notes))
    with st.container():
        user = menus.pick_user(view, view.split.stage("valid").evaluated, "valid")
    side_by_side([_mixed_list(view, mixer, members, user)])


def _tuned_shares(view: DemoView, members: list[Run]) -> tuple[int, Shares | None]:
    """Return the number and shares of the newest tuning of shares on the members' current runs, or 0 and None."""
    current = {run.model: run.identity for run in members}.items()
    for number, tuning in reversed(list(enumerate(view.tunings, start=1))):
        if isinstance(tuning.choice.mixer, Shares) and tuning.choice.runs.items() <= current:
            return number, tuning.choice.mixer
    return 0, None


def _mixed_list(view: DemoView, mixer: Shares, members: list[Run], user: int) -> ItemList:
    """Return one user's mixed validation list, with the model that each item came from."""
    lists = view.cached("validation lists", lambda: {run.model: run.lists("valid").resized(view.k) for run in members})
    rows = mixer.mix({model: lists[model].take(np.array([user])) for model in lists}, view.k).frame()
    stage = view.split.stage("valid")
    targets, had = stage.targets[user].indices, stage.had[user].indices
    sources = view.cached("validation sources", lambda: stage_context(members, "valid").sources)
    origins = {model: "popularity" if sources[model][user] == Source.POPULARITY else model for model in sources}
    entries = [
        ListEntry(view.title(row.item), f"From {origins[row.model]}", row.item in targets, row.item in had)
        for row in rows.itertuples()
    ]
    unlisted = "This experiment does not validate on this user, so no list was saved. The menu holds those it does."
    return ItemList("The mixed list", entries, "A hit is an item held out for validation." if entries else unlisted)
