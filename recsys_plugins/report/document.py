"""Writes the report: a single HTML file that opens offline."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path

from plotly.offline import get_plotlyjs

from recsys_plugins.console import logger
from recsys_plugins.errors import UserError
from recsys_plugins.report.blocks import Block, Blocks, Chart, Commands
from recsys_plugins.report.charts import CONFIG
from recsys_plugins.report.glossary import Glossary
from recsys_plugins.report.rendering import templates
from recsys_plugins.report.sections import (
    backtest,
    calibration,
    cold_start,
    data,
    hybrid,
    indexes,
    reproduction,
    results,
    summary,
    training,
)
from recsys_plugins.report.sections import item_map as map_section
from recsys_plugins.report.view import ExperimentView
from recsys_plugins.storage import atomic_file
from recsys_plugins.store.experiment import Experiment
from recsys_plugins.workflows.outputs import require_not_input

REPRODUCE, NEXT_STEPS = "Reproduce", "What else to try"
SECTIONS: dict[str, Callable[[ExperimentView], Blocks]] = {
    "Summary": summary.blocks,
    "Results": results.with_verdict,
    "Backtest": backtest.blocks,
    "Study": results.studies,
    "Data": data.blocks,
    "Learning curves": training.curves,
    "Sweeps": training.sweeps,
    "Tuning": training.searches,
    "Hybrid": hybrid.blocks,
    "Item map": map_section.blocks,
    "Cold start": cold_start.blocks,
    "Rating intervals": calibration.blocks,
    "Index": indexes.blocks,
    REPRODUCE: reproduction.blocks,
}


def write_report(experiment: Experiment, path: Path | str, item_map: bool = True) -> None:
    """Write all of an experiment's results to one HTML file, as `recsys report` does.

    Args:
        experiment: The experiment to report on.
        path: The HTML file to write. An existing one is replaced.
        item_map: Whether to include the map of item embeddings, which can take a minute to compute.

    Raises:
        UserError: If `path` is a folder or an input of the experiment, or names a file that is not HTML.
    """
    path = Path(path)
    if path.is_dir() or (path.suffix.lower() not in (".html", ".htm") and (path.suffix or path.exists())):
        raise UserError(
            f"The report is HTML, and {path} is not an HTML file. Give --to a name such as report.html. "
            "For a PDF, print that from a browser."
        )
    require_not_input(path, experiment)
    view = ExperimentView(experiment)
    makers = SECTIONS if item_map else SECTIONS | {"Item map": map_section.without_map}
    # The file is opened first, so that a path that cannot be written fails before the slow sections are made.
    with atomic_file(path) as draft:
        sections = _with_hints_last({title: _collect(title, make(view)) for title, make in makers.items()})
        glossary = Glossary([run for one in [view, *view.cold_start_views] for run in one.runs])
        sections = {title: list(glossary.explained(blocks)) for title, blocks in sections.items()}
        charts = [block for blocks in sections.values() for block in blocks if isinstance(block, Chart)]
        page = templates.get_template("report.html").render(
            view=view,
            sections=sections,
            figures=[json.loads(chart.figure.to_json()) for chart in charts],
            config=CONFIG | {"responsive": True},
            plotly=get_plotlyjs(),
            today=date.today(),
        )
        draft.write_text(page, encoding="utf-8")


def _collect(title: str, section: Blocks) -> list[Block]:
    """Return a section's blocks, without the charts that have nothing to show.

    If a `UserError` interrupts the section, such as for a missing library, its message ends the section as a hint.
    """
    blocks: list[Block] = []
    try:
        for block in section:
            blocks.append(block)
    except UserError as mistake:
        logger.info(f"{title}: {mistake}")
        blocks.append(Commands(str(mistake), []))
    return [block for block in blocks if not (isinstance(block, Chart) and block.is_empty)]


def _with_hints_last(sections: Mapping[str, list[Block]]) -> dict[str, list[Block]]:
    """Move the commands that would fill a section into one closing list, and leave out the sections that are empty."""
    arranged: dict[str, list[Block]] = {title: [] for title in [*sections, NEXT_STEPS]}
    for title, blocks in sections.items():
        for block in blocks:
            if isinstance(block, Commands) and title != REPRODUCE:
                arranged[NEXT_STEPS].append(replace(block, text=f"{title}: {block.text}"))
            else:
                arranged[title].append(block)
    return {title: blocks for title, blocks in arranged.items() if blocks}
