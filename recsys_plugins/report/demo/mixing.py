"""Shares moved by hand. Only validation is shown, since a choice made on test would flatter itself."""

import numpy as np
import streamlit as st

from recsys_plugins.core.lists import Lists
from recsys_plugins.errors import UserError
from recsys_plugins.hybrid.judging import Judge
from recsys_plugins.hybrid.tuning import choose_members
from recsys_plugins.pipeline.mixers.shares import Shares
from recsys_plugins.report.blocks import Commands
from recsys_plugins.report.commands import shares_option
from recsys_plugins.report.demo import widgets
from recsys_plugins.report.demo.showroom import Showroom
from recsys_plugins.report.demo.widgets import Entry, Listing
from recsys_plugins.report.tables import Table
from recsys_plugins.store.experiment import Run


def hybrid(room: Showroom) -> None:
    try:
        members = room.once("mixable", lambda: choose_members(room.experiment, []))
    except UserError as mistake:
        widgets.draw(Commands(str(mistake), [room.commands.training("run", "ItemKNN", "ALS")]))
        return
    tuned = _tuned_shares(room, members)
    controls, outcome = st.columns([2, 3], gap="large")
    with controls:
        widgets.note("In each round, each model in turn adds this many items that are not yet in the list.")
        start = tuned.shares if tuned else {run.model: 1 for run in members}
        shares = {
            model: st.slider(
                widgets.label(model), 0, room.k, start.get(model, 0), key=widgets.key(room, f"share {model}")
            )
            for model in (run.model for run in members)
        }
    with outcome:
        if not any(shares.values()):
            widgets.draw("Give at least one model a share.")
            return
        if sum(shares.values()) > room.k:
            widgets.note(f"The list is full after {room.k} items, so the last shares go unused. Lower one above them.")
        mixer = Shares(shares={model: share for model, share in shares.items() if share})
        judge = room.once("judge", lambda: Judge(members, max(room.split.protocol.topk)))
        mixes = {"Your shares": mixer} | ({f"Tuned: {tuned.describe()}": tuned} if tuned else {})
        scores = {name: judge.metrics(mix)[room.metric] for name, mix in mixes.items()}
        scores[f"Best single model: {members[0].model}"] = members[0].record.valid[room.metric]
        stage = room.split.stage("valid")
        title = f"Validation score over {len(stage.evaluated):,} users"
        widgets.draw(Table("mix", title, ["", room.metric_label], [list(row) for row in scores.items()]))
        user = widgets.pick_user(room, stage.evaluated)
        widgets.side_by_side([_mixed_list(room, mixer, members, user)])
    with controls:
        widgets.draw(
            Commands("To run these shares on test:", [room.commands.reading("run-hybrid", *shares_option(mixer))])
        )


def _tuned_shares(room: Showroom, members: list[Run]) -> Shares | None:
    """The newest shares that were tuned on runs which are still current."""
    identities = {run.identity for run in members}
    choices = (tuning.choice for tuning in reversed(room.tunings))
    return next((c.mixer for c in choices if isinstance(c.mixer, Shares) and identities >= {*c.runs.values()}), None)


def _mixed_list(room: Showroom, mixer: Shares, members: list[Run], user: int) -> Listing:
    def top(run: Run) -> Lists:
        lists = run.lists("valid")
        return lists.take(np.arange(len(lists.items)), room.k)

    lists = room.once("validation lists", lambda: {run.model: top(run) for run in members})
    rows = mixer.mix({model: own.take(np.array([user])) for model, own in lists.items()}, room.k).frame()
    targets = room.split.stage("valid").targets[user].indices
    entries = [Entry(room.title(row.item), f"From {row.model}", row.item in targets) for row in rows.itertuples()]
    return Listing("The mixed list", entries, "A hit is an item held out for validation.")
