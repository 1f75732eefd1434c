"""The Similar items, Results and Item map pages, none of which is about one user."""

from contextlib import suppress
from pathlib import Path

import streamlit as st

from recsys_plugins.errors import UserError
from recsys_plugins.pipeline.answers import Answer
from recsys_plugins.report.blocks import Block, Commands, Headline
from recsys_plugins.report.demo import menus, widgets
from recsys_plugins.report.demo.lists import answer_list, side_by_side
from recsys_plugins.report.demo.view import DemoView
from recsys_plugins.report.map_layout import MapLayout, load_layout
from recsys_plugins.report.sections import backtest, item_map, results
from recsys_plugins.report.tables import comparison_tables
from recsys_plugins.store.experiment import Run
from recsys_plugins.workflows.comparing import compare


def similar_items(view: DemoView) -> None:
    # Hybrids are left out, because their similar items would only repeat those of a member.
    capable = [run for run in view.runs if run.kind == "model" and _has_similarity(view, run)]
    if not capable:
        widgets.draw(Commands("No model here can find similar items. To add one:", view.commands_to_add("ALS")))
        return
    items, models = st.columns([5, 1], vertical_alignment="bottom")
    with items:
        item_id = menus.pick_item(view)
    with models:
        runs = menus.pick_models(view, capable)
    if item_id is None:
        return

    def similar(run: Run) -> Answer:
        return view.recommender(run).similar(item_id, view.k)

    widgets.draw(f"Similar to {view.item_names.name(item_id)}")
    side_by_side(answer_list(view, run, similar, "By") for run in runs)
    if others := [run.model for run in view.runs if run not in capable]:
        widgets.note(f"Left out, since they have no measure of similarity between items: {', '.join(others)}.")


def _has_similarity(view: DemoView, run: Run) -> bool:
    with suppress(UserError):
        return view.recommender(run).members[0].similarity is not None
    return True  # A model that cannot be opened is still listed, so that its column can show the error.


def comparison(view: DemoView) -> None:
    """Draw the verdict, the results, and any backtests and studies. With prices, models can be compared by revenue."""
    if (revenue := view.revenue_metric) and revenue != view.metric:
        label = "Compare the models by revenue: the share of held-out spending that their lists hold"
        if st.toggle(label, **widgets.persist(view, "by revenue")):
            widgets.draw(*view.cached("revenue", lambda: _revenue_blocks(view, revenue), "Comparing"))
            return
    blocks = view.cached(
        "results", lambda: [*results.blocks(view), *backtest.blocks(view), *results.studies(view)], "Comparing"
    )
    widgets.draw(results.headline(view), *blocks)


def _revenue_blocks(view: DemoView, metric: str) -> list[Block]:
    """Return the verdict and the tables of `recsys compare --metric revenue`."""
    by_revenue = compare(view.experiment, view.runs, metric=metric)
    return [Headline(str(by_revenue.verdict)), *comparison_tables(by_revenue)]


def embedding_map(view: DemoView) -> None:
    if not (runs := {run.model: run for run in view.runs_with("embeddings")}):
        widgets.draw(item_map.missing_hint(view))
        return
    features = [*item_map.colour_features(view.split), None]
    names = [feature.name if feature else "(popularity)" for feature in features]
    model_column, colour_column = st.columns(2)
    with model_column:
        run = runs[menus.menu("Model", runs, **widgets.persist(view, "mapped model"))]
    with colour_column:
        name = menus.menu("Colour by", names, **widgets.persist(view, "map colours"))
    layout = _layout(run, run.path)
    widgets.draw(view.cached((run.path, name), lambda: item_map.chart(run, layout, features[names.index(name)])))


@st.cache_resource(show_spinner="Laying out the map. The first one takes up to a minute, since UMAP compiles.")
def _layout(_run: Run, path: Path) -> MapLayout:
    """Return a run's map layout. It is cached by the run's `path`, so it survives when other runs are saved."""
    return load_layout(_run, save=False)
