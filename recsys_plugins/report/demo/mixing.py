"""Shares moved by hand. Only validation is shown, since a choice made on test would flatter itself."""

import numpy as np
import streamlit as st

from recsys_plugins.core.lists import Lists
from recsys_plugins.errors import UserError
from recsys_plugins.hybrid.judging import Judge
from recsys_plugins.hybrid.stages import stage_context
from recsys_plugins.hybrid.tuning import choose_members
from recsys_plugins.pipeline.mixers.shares import Shares
from recsys_plugins.pipeline.sources import Source
from recsys_plugins.report.blocks import Commands
from recsys_plugins.report.commands import shares_option
from recsys_plugins.report.demo import widgets
from recsys_plugins.report.demo.lists import Entry, Listing, side_by_side
from recsys_plugins.report.demo.view import DemoView
from recsys_plugins.report.sections.hybrid import tuning_blocks
from recsys_plugins.report.tables import Table, counted
from recsys_plugins.store.experiment import Run


def hybrid(view: DemoView) -> None:
    try:
        members = view.cached("mixable", lambda: choose_members(view.experiment, []))
    except UserError as mistake:
        widgets.draw(Commands(str(mistake), view.adding("ItemKNN", "ALS")))
        return
    tuned = _tuned_shares(view, members)
    controls, outcome = st.columns([2, 3], gap="large")
    with controls:
        widgets.note("In each round, each model in turn adds this many items that are not yet in the list.")
        start = tuned.shares if tuned else {run.model: 1 for run in members}
        shares = {run.model: _slider(view, run.model, start.get(run.model, 0)) for run in members}
    if any(shares.values()):
        mixer = Shares(shares={model: share for model, share in shares.items() if share})
        with outcome:
            _show_mix(view, members, mixer, tuned)
        with controls:
            line = view.commands.reading("run-hybrid", *shares_option(mixer))
            widgets.draw(Commands("To run these shares on test:", [line]))
    else:
        with outcome:
            widgets.draw("Give at least one model a share.")
    widgets.draw(*view.cached("tunings", lambda: list(tuning_blocks(view))))


def _slider(view: DemoView, model: str, start: int) -> int:
    # `start` is in the key, so that a new tuning moves the slider.
    return st.slider(widgets.label(model), 0, view.k, start, **widgets.kept(view, f"share {model} from {start}"))


def _show_mix(view: DemoView, members: list[Run], mixer: Shares, tuned: Shares | None) -> None:
    if sum(mixer.shares.values()) > view.k:
        widgets.note(f"The list is full after {view.k} items, so the last shares go unused. Lower one above them.")
    judge = view.cached("judge", lambda: Judge(members, max(view.split.protocol.topk)))
    mixes = {"Your shares": mixer} | ({f"Tuned: {tuned.describe()}": tuned} if tuned else {})
    scores = {name: judge.metrics(mix)[view.metric] for name, mix in mixes.items()}
    for method, tuning in view.newest_tunings.items():
        if not isinstance(tuning.choice.mixer, Shares):
            scores[f"Tuned {method}, cross-fitted"] = tuning.cross_fitted[view.metric]
    scores[f"Best single model: {members[0].model}"] = members[0].record.valid[view.metric]
    users = view.split.stage("valid").evaluated
    title = f"Validation score over {counted(len(users), 'user')}"
    widgets.draw(Table("mix", title, ["", view.metric_label], [list(row) for row in scores.items()]))
    side_by_side([_mixed_list(view, mixer, members, widgets.pick_user(view, users))])


def _tuned_shares(view: DemoView, members: list[Run]) -> Shares | None:
    """The newest shares that were tuned on runs which are still current."""
    current = {run.model: run.identity for run in members}.items()
    choices = (tuning.choice for tuning in reversed(view.tunings))
    return next((c.mixer for c in choices if isinstance(c.mixer, Shares) and c.runs.items() <= current), None)


def _mixed_list(view: DemoView, mixer: Shares, members: list[Run], user: int) -> Listing:
    def top(run: Run) -> Lists:
        lists = run.lists("valid")
        return lists.take(np.arange(len(lists.items)), view.k)

    lists = view.cached("validation lists", lambda: {run.model: top(run) for run in members})
    rows = mixer.mix({model: own.take(np.array([user])) for model, own in lists.items()}, view.k).frame()
    stage = view.split.stage("valid")
    targets, had = stage.targets[user].indices, stage.had[user].indices
    sources = view.cached("validation sources", lambda: stage_context(members, "valid").sources)
    fillers = {model: "popularity" if own[user] == Source.POPULARITY else model for model, own in sources.items()}
    entries = [
        Entry(view.title(row.item), f"From {fillers[row.model]}", row.item in targets, row.item in had)
        for row in rows.itertuples()
    ]
    return Listing("The mixed list", entries, "A hit is an item held out for validation.")
