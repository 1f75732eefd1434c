"""The table of each study in which the experiment is a column."""

from dataclasses import replace

from recsys_plugins.report.blocks import Blocks
from recsys_plugins.report.study_table import study_table
from recsys_plugins.report.view import ExperimentView


def blocks(view: ExperimentView) -> Blocks:
    for study in view.studies:
        table = study_table(study)
        yield replace(table, title=f"The study {study.name}. {table.title}")
