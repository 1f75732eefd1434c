"""The commands `recsys recommend` and `recsys similar`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from recsys_plugins.cli.app import LATEST, ExperimentChoice, ExperimentOptions, JsonOption, app
from recsys_plugins.cli.output import print_json, print_line, print_table
from recsys_plugins.cli.rules import Texts, parse_list, parse_pairs, rule_options
from recsys_plugins.console import logger
from recsys_plugins.data.database import as_database
from recsys_plugins.errors import UserError
from recsys_plugins.inputs import current_inputs
from recsys_plugins.pipeline.answers import Answer
from recsys_plugins.pipeline.recommending import Pipeline
from recsys_plugins.pipeline.requests import Event
from recsys_plugins.pipeline.rules import ItemRules, Rules
from recsys_plugins.retrieval.id_files import read_ids
from recsys_plugins.retrieval.list_files import require_list_file, write_lists
from recsys_plugins.retrieval.settings import MANIFEST
from recsys_plugins.settings import DEFAULT_K
from recsys_plugins.store.experiment import Experiment, experiments_in
from recsys_plugins.workflows.recommender import Recommender

ModelOrBundle = Annotated[str, typer.Argument(help="A saved model or hybrid, or a bundle's folder.")]
LengthOption = Annotated[int, typer.Option("-k", help="The length of the list.")]
UnavailableOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Items never to list, one on each line.")]

_TEXT_COLUMNS = ("item_id", "title", "model")


@app.command()
def recommend(
    model: ModelOrBundle,
    *,
    user: Annotated[str | None, typer.Option(metavar="ID", help="A user in the data.")] = None,
    history: Annotated[
        Texts,
        typer.Option(metavar="ID,ID", help="A visitor's items or --user's new items, oldest first. Quote as in CSV."),
    ] = None,
    ratings: Annotated[
        Texts, typer.Option(metavar="N,N", help="The rating of each item of --history. An entry may be empty.")
    ] = None,
    times: Annotated[
        Texts, typer.Option(metavar="DATE,DATE", help="The time of each item of --history, such as 2011-12-01.")
    ] = None,
    kinds: Annotated[
        Texts, typer.Option("--events", metavar="KIND,KIND", help="The event of each item of --history, such as view.")
    ] = None,
    feature: Annotated[Texts, typer.Option(metavar="KEY=VALUE", help="Repeatable. A visitor's feature value.")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Write every user's list to --to.")] = False,
    users: Annotated[Path | None, typer.Option(metavar="FILE", help="Like --all, for the users in this file.")] = None,
    to: Annotated[
        str | None, typer.Option(metavar="FILE|URL", help="A .parquet or .csv file, or a database, for many lists.")
    ] = None,
    table: Annotated[str | None, typer.Option(metavar="NAME", help="The table to write in the database --to.")] = None,
    k: LengthOption = DEFAULT_K,
    rules: Annotated[Rules, rule_options(Rules)],
    unavailable: UnavailableOption = None,
    explain: Annotated[bool, typer.Option("--explain", help="Give the reason for each item.")] = False,
    explore: Annotated[
        float | None, typer.Option(metavar="FACTOR", help="Rank by rating plus FACTOR times its uncertainty.")
    ] = None,
    saved: ExperimentOptions = LATEST,
    as_json: JsonOption = False,
) -> None:
    """Recommend items to one user or visitor, or write many users' lists to a file or a database."""
    events = _parse_history(history, ratings, times, kinds)
    features = parse_pairs("--feature", feature or [], "age=30") or None
    if not (everyone or users or to or table):
        pipeline = _open_pipeline(model, saved, unavailable)
        answer = pipeline.recommend(user, events, features, k, explain, explore, **rules)
        given = {event["item_id"] for event in events or [] if isinstance(event, Mapping)}
        if "only" not in rules and any(item["item_id"] in given for item in answer.items):
            logger.info("This model lists repeats. To leave out the items of --history, as for a cart, add --only new.")
        whom = "a visitor" if user is None else f"user {user}"
        return _print_answer(answer, f"{answer.model} for {whom}, from {answer.basis}", as_json)

    if not (to and (everyone or users)):
        raise UserError("Many lists need --all or --users FILE, and a file to write: --to lists.parquet")
    if user is not None or events or features or explain or explore is not None:
        raise UserError("--user, --history, --feature, --explain and --explore are for one list, not for a file.")
    database = as_database(to)
    if bool(database) != bool(table):
        raise UserError("Lists for a database need both --to URL and --table NAME. A file needs only --to.")
    if not database:
        require_list_file(Path(to))
    pipeline = _open_pipeline(model, saved, unavailable)
    user_ids = read_ids(users, "user", pipeline.snapshot.user_ids) if users else None
    blocks, schema = pipeline.blocks(user_ids, k, rules), pipeline.tables.schema
    if database and table:
        from recsys_plugins.retrieval.list_tables import write_list_table  # This imports SQLAlchemy, which is slow.

        rows = write_list_table(blocks, schema, database, table)
        place, written = f"the table '{table}' in {database}", {"database": str(database), "table": table}
    else:
        rows = write_lists(blocks, schema, Path(to))
        place, written = to, {"path": str(Path(to).resolve())}
    if as_json:
        print_json({"model": pipeline.name, **written, "rows": rows})
    logger.info(f"Wrote {rows:,} rows to {place}.")


@app.command()
def similar(
    model: ModelOrBundle,
    *,
    item: Annotated[str, typer.Option(metavar="ID", help="An item in the data.")],
    k: LengthOption = DEFAULT_K,
    rules: Annotated[ItemRules, rule_options(ItemRules)],
    unavailable: UnavailableOption = None,
    saved: ExperimentOptions = LATEST,
    as_json: JsonOption = False,
) -> None:
    """List the items that a saved model finds most similar to one item."""
    pipeline = _open_pipeline(model, saved, unavailable)
    answer = pipeline.similar(item, k, **rules)
    title = pipeline.snapshot.titles[pipeline.snapshot.item(item)] or f"item {item}"
    _print_answer(answer, f"{answer.model}: similar to {title}, by {answer.basis}", as_json)


def _open_pipeline(model: str, saved: ExperimentChoice, unavailable: Path | None) -> Pipeline:
    """Open a bundle or a saved model, and tell it which items are unavailable."""
    if _names_a_bundle(model, saved):
        from recsys_plugins.retrieval.bundle import Bundle

        pipeline = Bundle(model).pipeline
        # A bundle does not name its data, so outputs are checked against the inputs of the saved experiments.
        current_inputs().experiments.update(path.resolve() for path in experiments_in(saved.out))
    else:
        pipeline = Recommender(saved.open().run(model))
    if unavailable:
        pipeline.set_unavailable(read_ids(unavailable, "item", pipeline.snapshot.item_ids))
    return pipeline


def _names_a_bundle(model: str, saved: ExperimentChoice) -> bool:
    """Return whether `model` is a bundle's folder. A saved model of the same name wins, unless ./NAME is written."""
    if saved.experiment or not (Path(model) / MANIFEST).is_file():
        return False
    # `Experiment.latest` is avoided, because its warning about a failed run does not concern a bundle.
    latest = next(iter(experiments_in(saved.out)), None)
    return latest is None or model.lower() not in map(str.lower, Experiment(latest).current())


def _parse_history(history: Texts, ratings: Texts, times: Texts, kinds: Texts) -> list[Event] | None:
    """Combine --history, --ratings, --times and --events into events. Return None if there is no --history."""
    events: list[Any] = [{"item_id": item} for item in parse_list(history or [])]
    for key, texts in {"rating": ratings, "time": times, "event": kinds}.items():
        given = [text.strip() or None for text in ",".join(texts).split(",")] if texts else [None] * len(events)
        if len(given) != len(events):
            raise UserError(
                f"--{key}s has {len(given)} places for the {len(events)} items of --history. Give one for each."
            )
        events = [event | {key: value} for event, value in zip(events, given, strict=True)]
    return events if history else None


def _print_answer(answer: Answer, title: str, as_json: bool) -> None:
    """Print an answer as JSON or as a table with any explanations below it. Its notes go to standard error."""
    for note in answer.notes:
        logger.warning(note)
    if as_json:
        print_json(answer.to_json())
    elif answer.items:
        keys = dict.fromkeys(name for item in answer.items for name in item)
        texts = [name for name in _TEXT_COLUMNS if any(item.get(name) for item in answer.items)]
        names = [*texts, *(name for name in keys if name not in (*_TEXT_COLUMNS, "explanation"))]
        header = ["Rank", *(name.removesuffix("_id").capitalize() for name in names)]
        rows = [[place, *map(item.get, names)] for place, item in enumerate(answer.items, start=1)]
        print_table(title, header, rows, left=1 + len(texts))
        if "explanation" in keys:
            print_line("")
            for place, item in enumerate(answer.items, start=1):
                member = f"{item['model']}: " if "model" in item else ""
                print_line(f"{place}. {member}{item['explanation']['text']}")
