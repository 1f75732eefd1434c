"""The pages that concern no user."""

import streamlit as st

from recsys_plugins.report.demo import widgets
from recsys_plugins.report.demo.showroom import Showroom
from recsys_plugins.report.layout import load_layout
from recsys_plugins.report.sections import item_map, results
from recsys_plugins.store.experiment import Run


def similar_items(room: Showroom) -> None:
    chosen = st.selectbox("Item", widgets.item_menu(room, "search for similar"), help="Type part of a title.")
    if chosen is None:
        widgets.draw("No item matches that search.")
        return

    def alike(run: Run) -> widgets.Listing:
        return widgets.answer_listing(room.recommender(run).similar(room.item_labels[chosen], room.k), "By")

    # A hybrid would only repeat a member, and a model that serves anyone alike knows no likeness.
    able = [run for run in room.runs if run.kind == "model" and not run.record.capabilities.anyone]
    if able:
        widgets.side_by_side(widgets.listings(widgets.pick_models(room, able, "similar models"), alike))
    else:
        widgets.draw(item_map.missing(room))


def comparison(room: Showroom) -> None:
    widgets.draw(*room.once("results", lambda: [results.verdict(room), *results.blocks(room)], "Comparing"))


def embedding_map(room: Showroom) -> None:
    if not (runs := {run.model: run for run in room.able("embeddings")}):
        widgets.draw(item_map.missing(room))
        return
    features = [*item_map.colour_features(room.split), None]
    names = [feature.name if feature else "(popularity)" for feature in features]
    which, how = st.columns(2)
    run, name = runs[which.selectbox("Model", runs)], how.selectbox("Colour by", names)
    doing = "Laying out the map. The first one takes up to a minute, since UMAP compiles."
    layout = room.once(("layout", run.path), lambda: load_layout(run, keep=False), doing)
    widgets.draw(room.once((run.path, name), lambda: item_map.chart(run, layout, features[names.index(name)])))
