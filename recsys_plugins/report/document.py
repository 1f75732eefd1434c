"""The report: one HTML file that needs nothing else."""

import json
from collections.abc import Callable
from datetime import date
from pathlib import Path

from plotly.offline import get_plotlyjs

from recsys_plugins.console import say
from recsys_plugins.errors import UserError
from recsys_plugins.report.blocks import Block, Blocks, Chart
from recsys_plugins.report.charts import CONFIG
from recsys_plugins.report.rendering import templates
from recsys_plugins.report.sections import (
    calibration,
    cold_start,
    data,
    hybrid,
    indexes,
    item_map,
    reproduction,
    results,
    training,
)
from recsys_plugins.report.study import Study
from recsys_plugins.storage import atomic_file
from recsys_plugins.store.experiment import Experiment

SECTIONS: dict[str, Callable[[Study], Blocks]] = {
    "Results": results.blocks,
    "Data": data.blocks,
    "Learning curves": training.curves,
    "Sweeps": training.sweeps,
    "Tuning": training.searches,
    "Hybrid": hybrid.blocks,
    "Item map": item_map.blocks,
    "Cold start": cold_start.blocks,
    "Rating intervals": calibration.blocks,
    "Index": indexes.blocks,
    "Reproduce": reproduction.blocks,
}


def write_report(experiment: Experiment, path: Path | str) -> None:
    path = Path(path)
    if path.is_dir() or (path.exists() and path.suffix.lower() not in (".html", ".htm")):
        raise UserError(f"{path} exists and is not an HTML file. Give --to a name such as report.html.")
    study = Study(experiment)
    summary = results.verdict(study)  # outside any section, since without results there is no report
    # Entered first, so that a folder which cannot be made is found before the work.
    with atomic_file(path) as draft:
        sections = {title: _section(study, title) for title in SECTIONS}
        charts = [block for blocks in sections.values() for block in blocks if isinstance(block, Chart)]
        page = templates.get_template("report.html").render(
            study=study,
            summary=summary,
            sections=sections,
            figures=[json.loads(chart.figure.to_json()) for chart in charts],
            config=CONFIG | {"responsive": True},
            plotly=get_plotlyjs(),
            today=date.today(),
        )
        draft.write_text(page, encoding="utf-8")


def _section(study: Study, title: str) -> list[Block]:
    """What stops a section, such as a missing library or a plugin's lost file, costs only the rest of it."""
    blocks: list[Block] = []
    try:
        for block in SECTIONS[title](study):
            blocks.append(block)
    except UserError as mistake:
        say(f"{title}: {mistake}")
        blocks.append(str(mistake))
    return blocks
