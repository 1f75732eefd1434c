"""The map of item embeddings."""

import re

import numpy as np
from plotly.graph_objects import Figure

from recsys_plugins.data.features import Feature
from recsys_plugins.data.split import Split
from recsys_plugins.report.blocks import Blocks, Chart, Commands
from recsys_plugins.report.charts import GREY, colours, new_figure, plain
from recsys_plugins.report.map_layout import MapLayout, load_layout
from recsys_plugins.report.view import ExperimentView
from recsys_plugins.store.experiment import Run

_COLOURS = 12
_HEIGHT = 580
_LEGEND_LETTERS = 40
_KIND_OF_ITEM = re.compile("genre|categor", re.IGNORECASE)
_OTHER, _NONE = -1, 0


def blocks(view: ExperimentView) -> Blocks:
    """The best model with embeddings. If it may have read the colours' feature, also the best that did not."""
    runs, feature = view.runs_with("embeddings"), next(iter(colour_features(view.split)), None)
    if not runs:
        yield missing(view)
    for run in runs:
        if run is not runs[0] and run.record.capabilities.new_items:
            continue
        layout = load_layout(run, keep=True)
        yield chart(run, layout, feature)
        if feature is None or _was_input(layout, feature) is False or run is not runs[0]:
            return


def postponed(view: ExperimentView) -> Blocks:
    later = Commands(
        "The map was left out to save time. To write this report with it:", [view.commands.reading("report")]
    )
    yield later if view.runs_with("embeddings") else missing(view)


def missing(view: ExperimentView) -> Commands:
    return Commands("No model here has item embeddings. To add one:", view.adding("ALS"))


def colour_features(split: Split) -> list[Feature]:
    """The items' categorical features: genres or categories first, then those with the fewest values."""
    features = [feature for feature in split.items.features if feature.values]
    return sorted(features, key=lambda feature: (not _KIND_OF_ITEM.search(feature.name), len(feature.values)))


def chart(run: Run, layout: MapLayout, feature: Feature | None) -> Chart:
    """Without a feature, the colour is popularity."""
    split, points = run.experiment.split, np.array(layout.points)
    ids = split.item_ids.text(layout.items)
    labels = [plain(split.items.titles[item] or f"Item {id_}") for item, id_ in zip(layout.items, ids, strict=True)]
    figure = new_figure("", "", _HEIGHT).update_xaxes(visible=False).update_yaxes(visible=False)
    size = 6 if len(points) > 300 else 12
    notes = []
    if feature is None:
        _by_popularity(figure, points, labels, layout, size)
    else:
        codes = split.items.codes[feature.name][layout.items]
        _by_feature(figure, points, labels, feature, codes, size)
        notes.append(_input_note(run.model, layout, feature))
        if codes.shape[1] > 1:
            notes.append("An item with several values has the colour of the rarest in the legend.")
    if len(points) < len(split.item_ids):
        notes.append(f"Shown: the {len(points):,} most popular items that the model knows, of {len(split.item_ids):,}.")
    notes.append("Close dots are alike to the model. The axes and the gaps between groups mean nothing.")
    title = f"{run.model}'s item embeddings (UMAP), coloured by {feature.name if feature else 'popularity'}"
    return Chart(title, figure, " ".join(notes), wide=True)


def _was_input(layout: MapLayout, feature: Feature) -> bool | None:
    return None if layout.item_columns is None else feature.name in layout.item_columns


def _input_note(model: str, layout: MapLayout, feature: Feature) -> str:
    name = f"'{feature.name}'"
    if (was_input := _was_input(layout, feature)) is None:
        return f"{model} does not say whether {name} was an input. If it was, clusters by colour prove little."
    if was_input:
        return f"{name} was an input to {model}, so clusters by colour prove little."
    source = (
        f"It read {', '.join(layout.item_columns)}." if layout.item_columns else "It learnt from interactions alone."
    )
    return f"{name} was not an input to {model}. {source}"


def _by_popularity(figure: Figure, points: np.ndarray, labels: list[str], layout: MapLayout, size: int) -> None:
    logs = np.log10(np.maximum(layout.popularity, 1))
    ticks = [step * 10**power for power in range(int(logs.max()) + 1) for step in (1, 3)]
    bar = {"title": "Interactions", "tickvals": np.log10(ticks).tolist(), "ticktext": [f"{tick:,}" for tick in ticks]}
    figure.add_scatter(
        x=points[:, 0].tolist(),
        y=points[:, 1].tolist(),
        text=labels,
        mode="markers",
        marker={"size": size, "color": logs.round(2).tolist(), "colorscale": "Viridis", "colorbar": bar},
        hovertemplate="%{text}<extra></extra>",
    )


def _by_feature(
    figure: Figure, points: np.ndarray, labels: list[str], feature: Feature, codes: np.ndarray, size: int
) -> None:
    counts = np.bincount(codes[codes > 0], minlength=feature.size)
    commonest = [code for code in np.argsort(-counts, kind="stable")[:_COLOURS].tolist() if counts[code]]
    groups = np.where(codes.any(axis=1), _OTHER, _NONE)
    for code in commonest:
        groups[(codes == code).any(axis=1)] = code
    names = {code: feature.values[code - 1] for code in commonest}
    paints = colours(names.values())
    # Grey is drawn first, so that it lies underneath, and listed last.
    for code, name in ({_NONE: "(none)", _OTHER: "(other)"} | names).items():
        if len(rows := np.flatnonzero(groups == code)):
            values = (", ".join(feature.values[own - 1] for own in codes[row] if own) for row in rows)
            figure.add_scatter(
                name=plain(name if len(name) <= _LEGEND_LETTERS else f"{name[:_LEGEND_LETTERS]}…"),
                legendrank=1 if code in names else 2,
                x=points[rows, 0].tolist(),
                y=points[rows, 1].tolist(),
                text=[f"{labels[row]}<br>{plain(own)}" for row, own in zip(rows, values, strict=True)],
                mode="markers",
                marker={"size": size, "color": paints[name] if code in names else GREY, "opacity": 0.8},
                hovertemplate="%{text}<extra></extra>",
            )
    figure.update_layout(showlegend=True, legend_itemsizing="constant")
