"""recsys recommend, recsys similar"""

import csv
from typing import Annotated

import typer

from recsys_plugins.cli.app import ExperimentOption, JsonOption, ModelArgument, OutOption, app, open_experiment
from recsys_plugins.cli.output import print_json, print_line, print_table
from recsys_plugins.console import say
from recsys_plugins.errors import UserError
from recsys_plugins.pipeline.answers import Answer
from recsys_plugins.retrieval.recommender import Recommender
from recsys_plugins.settings import DEFAULT_K
from recsys_plugins.store.experiment import DEFAULT_OUT

LengthOption = Annotated[int, typer.Option("-k", help="The length of the list.")]

_TEXT_COLUMNS = ("item_id", "title", "model")


@app.command()
def recommend(
    model: ModelArgument,
    user: Annotated[str | None, typer.Option(metavar="ID", help="A user in the data.")] = None,
    history: Annotated[
        list[str] | None, typer.Option(metavar="ID,ID", help="A visitor's items, oldest first. Quote as in CSV.")
    ] = None,
    feature: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Repeatable. What is known of a visitor.")
    ] = None,
    k: LengthOption = DEFAULT_K,
    explain: Annotated[bool, typer.Option("--explain", help="Give the reason for each item.")] = False,
    explore: Annotated[
        float | None, typer.Option(metavar="FACTOR", help="Rank by rating plus FACTOR times its uncertainty.")
    ] = None,
    out: OutOption = DEFAULT_OUT,
    experiment: ExperimentOption = None,
    as_json: JsonOption = False,
) -> None:
    """One list from a saved model, for a user, a history or features."""
    items, features = _parse_history(history) if history else None, _parse_features(feature) if feature else None
    recommender = Recommender(open_experiment(out, experiment).run(model))
    answer = recommender.recommend(user, items, features, k, explain, explore)
    whom = "a visitor" if user is None else f"user {user}"
    _print_answer(answer, f"{answer.model} for {whom}, from {answer.basis}", as_json)


@app.command()
def similar(
    model: ModelArgument,
    item: Annotated[str, typer.Option(metavar="ID", help="An item in the data.")],
    k: LengthOption = DEFAULT_K,
    out: OutOption = DEFAULT_OUT,
    experiment: ExperimentOption = None,
    as_json: JsonOption = False,
) -> None:
    """The items that a saved model holds most like one item."""
    recommender = Recommender(open_experiment(out, experiment).run(model))
    answer, split = recommender.similar(item, k), recommender.split
    title = split.items.titles[split.item_ids.numbers([item])[0]] or f"item {item}"
    _print_answer(answer, f"{answer.model}: similar to {title}, by {answer.basis}", as_json)


def _parse_history(texts: list[str]) -> list[str]:
    lines = [line for text in texts for line in text.splitlines()]
    return [item.strip() for row in csv.reader(lines, skipinitialspace=True) for item in row if item.strip()]


def _parse_features(assignments: list[str]) -> dict[str, str]:
    features = {}
    for assignment in assignments:
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UserError(f"--feature needs KEY=VALUE, such as age=30, but got '{assignment}'.")
        if name in features:
            raise UserError(f"--feature {name} is given twice. Join several values with the column's separator.")
        features[name] = value
    return features


def _print_answer(answer: Answer, title: str, as_json: bool) -> None:
    for note in answer.notes:
        say(note)
    if as_json:
        print_json(answer.to_json())
    elif answer.items:
        first = answer.items[0]
        texts = [name for name in _TEXT_COLUMNS if any(item.get(name) for item in answer.items)]
        names = [*texts, *(name for name in first if name not in (*_TEXT_COLUMNS, "explanation"))]
        header = ["Rank", *(name.removesuffix("_id").capitalize() for name in names)]
        rows = [[place, *(item[name] for name in names)] for place, item in enumerate(answer.items, start=1)]
        print_table(title, header, rows, left=1 + len(texts))
        if "explanation" in first:
            print_line("")
            for place, item in enumerate(answer.items, start=1):
                filler = f"{item['model']}: " if "model" in item else ""
                print_line(f"{place}. {filler}{item['explanation']['text']}")
