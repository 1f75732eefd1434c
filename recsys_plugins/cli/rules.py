"""The command-line options for a request's rules, made from the declarations in `pipeline.rules`."""

import csv
from inspect import Parameter
from typing import Annotated, Any

import typer

from recsys_plugins.cli.app import OptionGroup
from recsys_plugins.errors import UserError
from recsys_plugins.pipeline.rules import CountByFeature, ItemIds, ItemRules, Only, ValuesByFeature, declarations

# The values of an option that may be repeated.
Texts = list[str] | None


def parse_list(texts: list[str]) -> list[str]:
    """Split texts at commas and line breaks. A value may be quoted as in a CSV file."""
    lines = [line for text in texts for line in text.splitlines()]
    return [value.strip() for row in csv.reader(lines, skipinitialspace=True) for value in row if value.strip()]


def parse_pairs(option: str, assignments: list[str], example: str) -> dict[str, str]:
    """Turn the `KEY=VALUE` texts of an option into a dictionary. `option` and `example` appear in error messages."""
    pairs = {}
    for assignment in assignments:
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UserError(f"{option} needs KEY=VALUE, such as {example}, but got '{assignment}'.")
        if name in pairs:
            raise UserError(f"{option} {name} is given twice. Give all its values in one.")
        pairs[name] = value
    return pairs


def _parse_values(option: str, texts: list[str]) -> dict[str, list[str]]:
    return {name: parse_list([text]) for name, text in parse_pairs(option, texts, "genre=Drama").items()}


def _parse_counts(option: str, texts: list[str]) -> dict[str, int | str]:
    # A count that is not a number stays text, so that the pipeline refuses it with its usual message.
    return {name: int(n) if n.isdecimal() else n for name, n in parse_pairs(option, texts, "brand=2").items()}


# For each type of rule: the option's type, its placeholder in the help, and the function that parses it.
_OPTIONS: dict[Any, tuple[Any, str | None, Any]] = {
    **dict.fromkeys([ItemIds, ItemIds | None], (Texts, "ID,ID", lambda option, texts: parse_list(texts))),
    ValuesByFeature: (Texts, "FEATURE=A,B", _parse_values),
    CountByFeature: (Texts, "FEATURE=N", _parse_counts),
    Only | None: (Only | None, None, lambda option, choice: choice),
}


def rule_options(rules: type[ItemRules]) -> OptionGroup:
    """Make one option for each rule. The command receives the rules that were given, as keyword arguments."""
    parameters, parsers = [], {}
    for name, (rule_type, description) in declarations(rules).items():
        option_type, metavar, parsers[name] = _OPTIONS[rule_type]
        help_text = f"{description} Repeatable." if option_type == Texts else description
        option = Annotated[option_type, typer.Option(metavar=metavar, help=help_text)]  # type: ignore[valid-type]
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=option))

    def parse(**given: Any) -> dict[str, Any]:
        return {name: parsers[name](f"--{name.replace('_', '-')}", value) for name, value in given.items() if value}

    return OptionGroup(parse, parameters)
