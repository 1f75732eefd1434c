"""Mix the saved lists of validation or test, using only what a live pipeline would have known at that stage."""

from dataclasses import replace

import numpy as np

from recsys_plugins.core.lists import MixedLists
from recsys_plugins.core.query import Query
from recsys_plugins.data.stage import StageName
from recsys_plugins.pipeline.listing import Slots
from recsys_plugins.pipeline.mixers import Mixer
from recsys_plugins.pipeline.mixers.context import Context, Statistics
from recsys_plugins.pipeline.sources import Source
from recsys_plugins.store.experiment import Run
from recsys_plugins.workflows.stage_lists import stage_snapshot


def stage_context(members: list[Run], stage: StageName) -> Context:
    """Return the mixer's context for every user number. It holds only the events from before the stage."""
    split = members[0].split
    everyone = split.stage(stage).query(split.users.codes)
    snapshot = stage_snapshot(split, stage)
    return Context(everyone, {run.model: _sources(run, stage, everyone) for run in members}, Statistics(snapshot))


def mix_saved(mixer: Mixer, members: list[Run], stage: StageName) -> MixedLists:
    """Mix the members' saved lists. As in serving, a slot from a member's fallback is labelled "popularity"."""
    context = stage_context(members, stage)
    mixed = mixer.mix({run.model: run.lists(stage) for run in members}, members[0].split.protocol.list_depth, context)
    # A slot that popularity filled has the index FALLBACK, which is -1 and so selects the last name.
    names = [*mixed.members, Source.POPULARITY.label]
    return replace(mixed, sources=Slots.of_mix(mixed, context.sources).fillers, members=names)


def _sources(run: Run, stage: StageName, everyone: Query) -> np.ndarray:
    """Return the `Source` of each user's saved list. Nothing is known about how imported lists were made."""
    if run.kind == "imported":
        return np.full(len(everyone), Source.MODEL.value)
    trained = run.split.histories(*(run.record.trained_on if stage == "test" else ["train"])).lengths > 0
    return run.record.capabilities.user_sources(everyone, trained[everyone.users])
