"""The report: one HTML file that needs nothing else."""

import json
from collections.abc import Callable
from datetime import date
from pathlib import Path

from plotly.offline import get_plotlyjs

from recsys_plugins.console import logger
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
    reproduction,
    results,
    studies,
    training,
)
from recsys_plugins.report.sections import item_map as map_section
from recsys_plugins.report.view import ExperimentView
from recsys_plugins.storage import atomic_file
from recsys_plugins.store.experiment import Experiment

SECTIONS: dict[str, Callable[[ExperimentView], Blocks]] = {
    "Results": results.blocks,
    "Study": studies.blocks,
    "Data": data.blocks,
    "Learning curves": training.curves,
    "Sweeps": training.sweeps,
    "Tuning": training.searches,
    "Hybrid": hybrid.blocks,
    "Item map": map_section.blocks,
    "Cold start": cold_start.blocks,
    "Rating intervals": calibration.blocks,
    "Index": indexes.blocks,
    "Reproduce": reproduction.blocks,
}


def write_report(experiment: Experiment, path: Path | str, item_map: bool = True) -> None:
    """Write all that the experiment holds to an HTML file. Without `item_map`, that slow section is left for later."""
    path = Path(path)
    if path.is_dir() or (path.suffix.lower() not in (".html", ".htm") and (path.suffix or path.exists())):
        raise UserError(
            f"The report is HTML, and {path} is not an HTML file. Give --to a name such as report.html. "
            "For a PDF, print that from a browser."
        )
    view = ExperimentView(experiment)
    makers = SECTIONS if item_map else SECTIONS | {"Item map": map_section.postponed}
    headline = results.headline(view)
    # Entered first, so that a folder which cannot be made is found before the work.
    with atomic_file(path) as draft:
        sections = {title: blocks for title, make in makers.items() if (blocks := _section(title, make(view)))}
        charts = [block for blocks in sections.values() for block in blocks if isinstance(block, Chart)]
        page = templates.get_template("report.html").render(
            view=view,
            headline=headline,
            sections=sections,
            figures=[json.loads(chart.figure.to_json()) for chart in charts],
            config=CONFIG | {"responsive": True},
            plotly=get_plotlyjs(),
            today=date.today(),
        )
        draft.write_text(page, encoding="utf-8")


def _section(title: str, made: Blocks) -> list[Block]:
    """What stops a section, such as a missing library or a plugin's lost file, costs only the rest of it."""
    blocks: list[Block] = []
    try:
        for block in made:
            blocks.append(block)
    except UserError as mistake:
        logger.info(f"{title}: {mistake}")
        blocks.append(str(mistake))
    return blocks
