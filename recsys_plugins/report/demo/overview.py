"""The Similar items, Results and Item map pages, none of which is about one user."""

from contextlib import suppress
from pathlib import Path

import streamlit as st

from recsys_plugins.errors import UserError
from recsys_plugins.pipeline.answers import Answer
from recsys_plugins.report.blocks import Commands
from recsys_plugins.report.demo import widgets
from recsys_plugins.report.demo.lists import answer_list, side_by_side
from recsys_plugins.report.demo.view import DemoView
from recsys_plugins.report.map_layout import MapLayout, load_layout
from recsys_plugins.report.sections import backtest, item_map, results
from recsys_plugins.store.experiment import Run


def similar_items(view: DemoView) -> None:
    # Hybrids are left out, because their similar items would only repeat those of a member.
    capable = [run for run in view.runs if run.kind == "model" and _has_similarity(view, run)]
    if not capable:
        widgets.draw(Commands("No model here can find similar items. To add one:", view.commands_to_add("ALS")))
        return
    items, models = st.columns([5, 1], vertical_alignment="bottom")
    with items:
        chosen = st.selectbox("Item", widgets.item_menu(view, "search for similar"), **widgets.persist(view, "item"))
    with models:
        runs = widgets.pick_models(view, capable)
    if chosen is None:
        widgets.draw("No item matches that search.")
        return

    def similar(run: Run) -> Answer:
        return view.recommender(run).similar(view.item_labels[chosen], view.k)

    side_by_side(answer_list(run, similar, "By") for run in runs)
    if others := [run.model for run in view.runs if run not in capable]:
        widgets.note(f"Left out, since they have no measure of similarity between items: {', '.join(others)}.")


def _has_similarity(view: DemoView, run: Run) -> bool:
    with suppress(UserError):
        return view.recommender(run).members[0].similarity is not None
    return True  # A model that cannot be opened is still listed, so that its column can show the error.


def comparison(view: DemoView) -> None:
    blocks = view.cached(
        "results", lambda: [*results.blocks(view), *backtest.blocks(view), *results.studies(view)], "Comparing"
    )
    widgets.draw(results.headline(view), *blocks)


def embedding_map(view: DemoView) -> None:
    if not (runs := {run.model: run for run in view.runs_with("embeddings")}):
        widgets.draw(item_map.missing_hint(view))
        return
    features = [*item_map.colour_features(view.split), None]
    names = [feature.name if feature else "(popularity)" for feature in features]
    model_column, colour_column = st.columns(2)
    run = runs[model_column.selectbox("Model", runs, **widgets.persist(view, "mapped model"))]
    name = colour_column.selectbox("Colour by", names, **widgets.persist(view, "map colours"))
    layout = _layout(run, run.path)
    widgets.draw(view.cached((run.path, name), lambda: item_map.chart(run, layout, features[names.index(name)])))


@st.cache_resource(show_spinner="Laying out the map. The first one takes up to a minute, since UMAP compiles.")
def _layout(_run: Run, path: Path) -> MapLayout:
    """Return a run's map layout. It is cached by the run's `path`, so it survives when other runs are saved."""
    return load_layout(_run, save=False)
