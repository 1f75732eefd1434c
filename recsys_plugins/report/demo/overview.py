"""The pages that concern no user."""

from contextlib import suppress
from pathlib import Path

import streamlit as st

from recsys_plugins.errors import UserError
from recsys_plugins.report.blocks import Commands
from recsys_plugins.report.demo import widgets
from recsys_plugins.report.demo.lists import Listing, answer_listing, listings, side_by_side
from recsys_plugins.report.demo.view import DemoView
from recsys_plugins.report.map_layout import MapLayout, load_layout
from recsys_plugins.report.sections import item_map, results, studies
from recsys_plugins.store.experiment import Run


def similar_items(view: DemoView) -> None:
    # A hybrid would only repeat a member.
    able = [run for run in view.runs if run.kind == "model" and _knows_similar_items(view, run)]
    if not able:
        widgets.draw(Commands("No model here knows which items are alike. To add one:", view.adding("ALS")))
        return
    items, models = st.columns([5, 1], vertical_alignment="bottom")
    with items:
        chosen = st.selectbox("Item", widgets.item_menu(view, "search for similar"), **widgets.kept(view, "item"))
    with models:
        runs = widgets.pick_models(view, able)
    if chosen is None:
        widgets.draw("No item matches that search.")
        return

    def alike(run: Run) -> Listing:
        return answer_listing(view.recommender(run).similar(view.item_labels[chosen], view.k), "By")

    side_by_side(listings(runs, alike))
    if others := [run.model for run in view.runs if run not in able]:
        widgets.note(f"Left out, since they have no measure of their own for how alike items are: {', '.join(others)}.")


def _knows_similar_items(view: DemoView, run: Run) -> bool:
    with suppress(UserError):
        return view.recommender(run).members[0].similarity is not None
    return True  # a model that cannot be opened says why in its column


def comparison(view: DemoView) -> None:
    blocks = view.cached(
        "results", lambda: [results.headline(view), *results.blocks(view), *studies.blocks(view)], "Comparing"
    )
    widgets.draw(*blocks)


def embedding_map(view: DemoView) -> None:
    if not (runs := {run.model: run for run in view.runs_with("embeddings")}):
        widgets.draw(item_map.missing(view))
        return
    features = [*item_map.colour_features(view.split), None]
    names = [feature.name if feature else "(popularity)" for feature in features]
    which, how = st.columns(2)
    run = runs[which.selectbox("Model", runs, **widgets.kept(view, "mapped model"))]
    name = how.selectbox("Colour by", names, **widgets.kept(view, "map colours"))
    layout = _layout(run, run.path)
    widgets.draw(view.cached((run.path, name), lambda: item_map.chart(run, layout, features[names.index(name)])))


@st.cache_resource(show_spinner="Laying out the map. The first one takes up to a minute, since UMAP compiles.")
def _layout(_run: Run, path: Path) -> MapLayout:
    """Kept by the run's `path`, so that it outlasts the view."""
    return load_layout(_run, keep=False)
