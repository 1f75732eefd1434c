"""The report's section with the map of item embeddings."""

import re

import numpy as np
from plotly.graph_objects import Figure

from recsys_plugins.data.features import Feature
from recsys_plugins.data.split import Split
from recsys_plugins.report.blocks import Blocks, Chart, Commands
from recsys_plugins.report.charts import GREY, colours, new_figure, plain
from recsys_plugins.report.item_names import ItemNames
from recsys_plugins.report.map_layout import MapLayout, load_layout
from recsys_plugins.report.view import ExperimentView
from recsys_plugins.store.experiment import Run

_MAX_COLOURS = 12
_HEIGHT = 580
_LEGEND_LETTERS = 40
_KIND_OF_ITEM = re.compile("genre|categor", re.IGNORECASE)
# Feature values have codes from 1 on. These two stand for a value outside the legend, and for no value.
_OTHER, _NONE = -1, 0


def blocks(view: ExperimentView) -> Blocks:
    """Yield the map of the best model that has item embeddings.

    Clusters by colour prove little if the colouring feature was an input of that model. If it may have been, a second
    map follows, of the best other model that learns from interactions alone.
    """
    runs, feature = view.runs_with("embeddings"), next(iter(colour_features(view.split)), None)
    if not runs:
        yield missing_hint(view)
        return
    layout = load_layout(runs[0], save=True)
    yield chart(runs[0], layout, feature)
    without_features = [run for run in runs[1:] if not run.record.capabilities.new_items]
    if without_features and feature is not None and _was_input(layout, feature) is not False:
        yield chart(without_features[0], load_layout(without_features[0], save=True), feature)


def without_map(view: ExperimentView) -> Blocks:
    """Yield the command that adds the map, for a report that is written without it."""
    text = "The map was left out to save time. To write this report with it:"
    yield Commands(text, [view.commands.reading("report")]) if view.runs_with("embeddings") else missing_hint(view)


def missing_hint(view: ExperimentView) -> Commands:
    """Return the hint that is shown when no model has item embeddings."""
    return Commands("No model here has item embeddings. To add one:", view.commands_to_add("ALS"))


def colour_features(split: Split) -> list[Feature]:
    """Return the items' categorical features, with genres or categories first and then those with fewest values."""
    features = [feature for feature in split.items.features if feature.values]
    return sorted(features, key=lambda feature: (not _KIND_OF_ITEM.search(feature.name), len(feature.values)))


def chart(run: Run, layout: MapLayout, feature: Feature | None) -> Chart:
    """Return a run's item map, coloured by `feature` or, if that is None, by popularity."""
    split, points = run.experiment.split, np.array(layout.points)
    ids = split.item_ids.text(layout.items)
    item_names = ItemNames({id_: split.items.titles[item] for item, id_ in zip(layout.items, ids, strict=True)})
    labels = [plain(item_names.name(id_)) for id_ in ids]
    figure = new_figure("", "", _HEIGHT).update_xaxes(visible=False).update_yaxes(visible=False)
    notes = []
    if feature is None:
        _colour_by_popularity(figure, points, labels, layout)
    else:
        codes = split.items.codes[feature.name][layout.items]
        _colour_by_feature(figure, points, labels, feature, codes)
        notes.append(_input_note(run.model, layout, feature))
        if codes.shape[1] > 1:
            notes.append("An item with several values gets the colour of its rarest value in the legend.")
    size = 6 if len(points) > 300 else 12
    figure.update_traces(mode="markers", marker_size=size, hovertemplate="%{text}<extra></extra>")
    if len(points) < len(split.item_ids):
        notes.append(f"Shown: the {len(points):,} most popular items that the model knows, of {len(split.item_ids):,}.")
    notes.append("The model finds items with close dots similar. The axes and the gaps between groups mean nothing.")
    title = f"{run.model}'s item embeddings (UMAP), coloured by {feature.name if feature else 'popularity'}"
    return Chart(title, figure, " ".join(notes), wide=True)


def _was_input(layout: MapLayout, feature: Feature) -> bool | None:
    """Return whether the model took a feature as input, or None if the model does not declare its inputs."""
    return None if layout.item_columns is None else feature.name in layout.item_columns


def _input_note(model: str, layout: MapLayout, feature: Feature) -> str:
    name = f"'{feature.name}'"
    if (was_input := _was_input(layout, feature)) is None:
        return f"{model} does not say whether {name} was an input. If it was, clusters by colour prove little."
    if was_input:
        return f"{name} was an input to {model}, so clusters by colour prove little."
    source = f"read {', '.join(layout.item_columns)}" if layout.item_columns else "learnt from interactions alone"
    return f"{name} was not an input to {model}. It {source}."


def _colour_by_popularity(figure: Figure, points: np.ndarray, labels: list[str], layout: MapLayout) -> None:
    logs = np.log10(np.maximum(layout.popularity, 1))
    ticks = [step * 10**power for power in range(int(logs.max()) + 1) for step in (1, 3)]
    bar = {"title": "Interactions", "tickvals": np.log10(ticks).tolist(), "ticktext": [f"{tick:,}" for tick in ticks]}
    marker = {"color": logs.round(2).tolist(), "colorscale": "Viridis", "colorbar": bar}
    figure.add_scatter(x=points[:, 0].tolist(), y=points[:, 1].tolist(), text=labels, marker=marker)


def _colour_by_feature(
    figure: Figure, points: np.ndarray, labels: list[str], feature: Feature, codes: np.ndarray
) -> None:
    """Draw the items with one colour for each of the feature's commonest values, and the remaining items in grey."""
    counts = np.bincount(codes[codes > 0], minlength=feature.size)
    commonest = [code for code in np.argsort(-counts, kind="stable")[:_MAX_COLOURS].tolist() if counts[code]]
    groups = np.where(codes.any(axis=1), _OTHER, _NONE)
    for code in commonest:
        groups[(codes == code).any(axis=1)] = code
    names = {code: feature.values[code - 1] for code in commonest}
    colour_of = colours(names.values())
    # The grey groups are drawn first, so that they lie under the others, but they come last in the legend.
    for code, name in ({_NONE: "(none)", _OTHER: "(other)"} | names).items():
        if len(rows := np.flatnonzero(groups == code)):
            values = (", ".join(feature.values[value - 1] for value in codes[row] if value) for row in rows)
            figure.add_scatter(
                name=plain(name if len(name) <= _LEGEND_LETTERS else f"{name[:_LEGEND_LETTERS]}…"),
                legendrank=1 if code in names else 2,
                x=points[rows, 0].tolist(),
                y=points[rows, 1].tolist(),
                text=[f"{labels[row]}<br>{plain(text)}" for row, text in zip(rows, values, strict=True)],
                marker={"color": colour_of[name] if code in names else GREY, "opacity": 0.8},
            )
    figure.update_layout(showlegend=True, legend_itemsizing="constant")
