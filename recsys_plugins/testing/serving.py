"""Check that a run's `Recommender` and its bundle give the test lists that the run saved."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from recsys_plugins.core.agreement import lists_agree
from recsys_plugins.core.lists import Lists
from recsys_plugins.pipeline.answers import Answer
from recsys_plugins.pipeline.recommending import Pipeline
from recsys_plugins.pipeline.scorers.stored_lists import StoredLists
from recsys_plugins.retrieval.bundle import Bundle
from recsys_plugins.retrieval.export import export
from recsys_plugins.settings import DEFAULT_K
from recsys_plugins.store.experiment import Run
from recsys_plugins.workflows.recommender import Recommender

_USERS_CHECKED = 12
_ROUNDING = 1e-4


def check_serving(run: Run, folder: Path) -> None:
    """Raise an AssertionError unless a model or hybrid is served as it was evaluated.

    Args:
        run: A saved run. Its protocol must rank all items and include the validation rows in the histories at test,
            as `loo` does.
        folder: The folder to which the run's bundle is written.
    """
    export(run, folder, refit=False)
    recommender, bundle = Recommender(run), Bundle(folder).pipeline
    split, saved = run.experiment.split, run.lists("test")
    stage = split.stage("test")
    pairs = zip(recommender.members, bundle.members, strict=True)
    serves_visitors = all(live.inputs == exported.inputs for live, exported in pairs)
    # A bundle's stored lists leave out the held-out items, so they cannot be compared with the saved test lists.
    stored = any(isinstance(member.scorer, StoredLists) for member in bundle.members)
    for user in stage.users[:_USERS_CHECKED]:
        (user_id,), history = split.user_ids.text([user]), stage.history.take(np.array([user]))
        evaluated = saved.take(np.array([user]), DEFAULT_K)
        for pipeline in (recommender, bundle) if serves_visitors and not stored else (recommender,):
            answer = _asked_at_test(pipeline, run, user_id)
            assert lists_agree(evaluated, _list_of(answer, pipeline), _ROUNDING), (
                f"The served list of {user_id} is not the evaluated one. `export` must give the scores of `score`."
            )
        events = list(zip(split.item_ids.text(history.items), history.ratings.tolist(), strict=True))
        requests: list[dict[str, Any]] = [{"user": user_id}]
        if serves_visitors:
            requests += [{"history": events}, {"history": events[:1]}, {"user": user_id, "history": events[:1]}]
        for request in requests:
            live, exported = recommender.recommend(**request), bundle.recommend(**request)
            same_items = lists_agree(_list_of(live, recommender), _list_of(exported, bundle), _ROUNDING)
            assert same_items and live.source == exported.source, (
                f"The bundle and the model give different lists for {request}."
            )


def _asked_at_test(pipeline: Pipeline, run: Run, user_id: str) -> Answer:
    """Return the user's list from a pipeline that knows only the histories that the test stage knew."""
    history = run.experiment.split.stage("test").history
    snapshot = replace(pipeline.snapshot, histories=history)
    earlier = Pipeline(pipeline.name, snapshot, pipeline.members, pipeline.mixer, pipeline.depth)
    # The unknown item changes nothing, but makes the pipeline compute the user's vector instead of looking it up.
    return earlier.recommend(user_id, history=[""])


def _list_of(answer: Answer, pipeline: Pipeline) -> Lists:
    items = pipeline.snapshot.item_ids.numbers([item["item_id"] for item in answer.items])
    return Lists.of_rows([(items, np.array([item["score"] for item in answer.items]))])
