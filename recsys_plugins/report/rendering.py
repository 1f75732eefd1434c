"""Renders blocks as HTML. Jinja escapes every value, so users' text is never read as markup."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from recsys_plugins.report.tables import cell_text

templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
templates.filters["cell"] = cell_text
templates.filters["kind"] = lambda block: type(block).__name__


def render(template: str, macro: str, *arguments: Any) -> str:
    """Call a Jinja macro of the file `template` with `arguments`, and return its HTML."""
    return str(getattr(templates.get_template(template).module, macro)(*arguments))
