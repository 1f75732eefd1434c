"""Plain explanations of the models, measures and terms of a report, each placed where its word first appears."""

import re
from collections.abc import Iterable, Iterator

from recsys_plugins.evaluation.beyond_accuracy import HEAD_FRACTION
from recsys_plugins.evaluation.ratings import INTERVAL_LEVEL
from recsys_plugins.evaluation.statistics import CONFIDENCE
from recsys_plugins.report.blocks import Block, Chart, Commands, Definitions, Headline
from recsys_plugins.report.tables import INTERVAL, Table
from recsys_plugins.store.experiment import Run
from recsys_plugins.store.records import HYBRID

MODELS = {
    "Pop": "It lists the bestsellers: the items that were chosen most often.",
    "Trending": "It lists the recent bestsellers, by counting old events for less.",
    "Random": "It lists items at random, to show what luck alone scores.",
    "BuyAgain": "It lists what the user has had before, favouring what they had often and lately.",
    "Transitions": "It lists what tends to come next after the user's latest items.",
    "CoVisitation": "It lists what other sessions clicked near the same items.",
    "CosineCF": "It follows the rule that people who chose this also chose that.",
    "ItemKNN": "It lists the items whose buyers overlap most with those of the user's items.",
    "EASE": "It learns how much each item speaks for each other item, and adds that up over the user's items.",
    "GraphFilter": "It spreads the user's interest from their items to related ones, along the links of shared users.",
    "ALS": "It learns a profile of tastes for each user and item, and lists the items that match the user's.",
    "BPR": "It learns a profile for each user and item, so that chosen items rank above the others.",
    "LightGCN": "It learns a profile for each user and item, and blends in those of their neighbours.",
    "NeuMF": "It is a neural network that scores a pair of a user and an item from their learnt profiles.",
    "MultiVAE": "It is a neural network that completes the set of a user's items.",
    "GRU4Rec": "It is a neural network that reads a history item by item, to predict the next one.",
    "SASRec": "It is a neural network that weighs the items of a history, to predict the next one.",
    "ContentBased": "It lists the items whose descriptions are like those of the user's items.",
    "TwoTower": "It is a neural network that matches a user's history and features with an item's features.",
    "BayesianPMF": "It predicts the rating that a user would give, and says how sure it is.",
    HYBRID: "It is a hybrid, which mixes the lists of several models into one.",
}
MEASURES = {
    "NDCG": "A score from 0 to 1 for listing what the user went on to choose, with more credit near the top.",
    "Recall": "The share of what the user went on to choose that is in their list.",
    "MRR": "1 if the first correct item is at the top of the list, 1/2 if it is second, and so on.",
    "Hit": "The share of lists that hold at least one item that the user went on to choose.",
    "Precision": "The share of the listed items that the user went on to choose.",
    "MAP": "A score from 0 to 1 that averages the precision at each correct item of a list.",
    "Revenue": "The share of the money spent that went on items in the buyer's list. It is not added revenue.",
    "RMSE": "The typical error of a predicted rating, with large errors counting more. Lower is better.",
    "MAE": "The mean error of a predicted rating. Lower is better.",
    f"{INTERVAL_LEVEL:.0%} coverage": "The share of real ratings that fall inside the range that the model gave.",
    "Width": "The mean size of the range that the model gives for a rating.",
    "Liked precision": "Of the items that the model expected to be liked, the share that was liked.",
    "Liked recall": "Of the items that were liked, the share that the model expected to be.",
    "Coverage": "The share of items that appear in any list.",
    "Gini": "0 if all items are listed equally often, and near 1 if a few fill all lists.",
    "Novelty": "How rarely the listed items were chosen before, in bits. Each further bit means half as often.",
    "Popularity": "How many users had a listed item in the training data, on average.",
    "Tail share": f"The share of listed items that are not among the most popular {HEAD_FRACTION:.0%}.",
    "Diversity": "How different the items within a list are, from 0 to 1, judged by who chose them.",
}
# Each term has a regular expression for the forms in which it appears, and its explanation.
_TERMS = {
    "Validation": ("[Vv]alid(ation)?", "Events that are hidden from the models, and used to choose between them."),
    "Test": ("[Tt]est", "Events that are hidden from the models, and used to check the choice of the winner."),
    "Cut-off": (r"\w+@\d+", "In a name such as NDCG@10, the number says how many items of each list count."),
    INTERVAL: (INTERVAL, "The range in which the true figure probably lies. More users make it narrower."),
    "p": (
        "p",
        f"How often luck alone would give so large a difference. Below {1 - CONFIDENCE:.2f}, it is called clear.",
    ),
    "Protocol": ("[Pp]rotocol", "The rules by which events are hidden from the models, and their lists are graded."),
    "Cross-fitted": ("[Cc]ross-fitted", "Measured on other users than those on whom the mix was tuned."),
    "Head and tail": ("head", f"The head is the most popular {HEAD_FRACTION:.0%} of items. The tail is the rest."),
    "Session": ("[Ss]essions?", "One visit to the site: a visitor's clicks, one after another."),
    "Backtest": ("[Bb]acktest", "The same test in several successive periods, to see whether a result lasts."),
    "Sparsity": ("sparsity", "The share of all pairs of a user and an item that have no event."),
    "Epoch": ("[Ee]pochs?", "One pass of training over the data."),
    "Loss": ("Loss", "The error that training tries to reduce."),
    "Trial": ("[Tt]rials?", "One attempt with one choice of a model's settings."),
    "Seed": ("[Ss]eeds?", "The number that fixes a model's random choices."),
    "Slot": ("[Ss]lots?", "One place in a list."),
}


def describe_model(run: Run) -> str:
    """Return a sentence or two on what a run's model does."""
    if run.kind == "imported":
        return "It stands for lists that another program made."
    source = HYBRID if run.kind == "hybrid" else run.record.source or run.record.model
    if source in MODELS:
        return MODELS[source]
    if ":" in source:
        return f"It is a plugin of your own, {source}."
    return f"It comes from RecBole or an installed plugin. 'recsys models {source}' says what it can do."


class Glossary:
    """Explains each word once. `runs` are those of the report, whose models may have names of their own."""

    def __init__(self, runs: Iterable[Run]) -> None:
        models = MODELS | {run.record.model: describe_model(run) for run in runs if run.kind != "hybrid"}
        self._unexplained = {name: (re.escape(name), text) for name, text in (models | MEASURES).items()} | _TERMS

    def explained(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Yield the blocks, with explanations after those that use a word for the first time."""
        pending: dict[str, str] = {}
        row_is_open = in_list = False
        for block in blocks:
            # Explanations wait for the end of a row of two narrow blocks, and for the end of a list of commands.
            if pending and not (row_is_open and _is_narrow(block)) and not (in_list and isinstance(block, Commands)):
                yield Definitions(pending)
                pending, row_is_open = {}, False
            yield block
            pending |= self._first_uses(" | ".join(_texts(block)))
            row_is_open, in_list = _is_narrow(block) and not row_is_open, isinstance(block, Commands)
        if pending:
            yield Definitions(pending)

    def _first_uses(self, text: str) -> dict[str, str]:
        """Return the explanations of the words that are new in a text, unless it gives them itself."""
        used = [word for word, (forms, _) in self._unexplained.items() if re.search(rf"(?<!\w){forms}(?!\w)", text)]
        explanations = {word: self._unexplained.pop(word)[1] for word in used}
        return {word: explanation for word, explanation in explanations.items() if explanation not in text}


def _is_narrow(block: Block) -> bool:
    return isinstance(block, Chart | Table | Definitions) and not block.wide


def _texts(block: Block) -> list[str]:
    """Return what a reader sees of a block. Of a table's cells, only the rows' names count, and not items' titles."""
    match block:
        case Headline():
            return [block.text]
        case Commands():
            return [block.text, *block.lines]
        case Definitions():
            return [block.title, *block.entries.values()]
        case Table():
            return [block.title, *block.header, *(str(row[0]) for row in block.rows), *block.notes]
        case Chart():
            axes = block.figure.layout.xaxis, block.figure.layout.yaxis
            labels = [text for axis in axes for text in (axis.title.text, *(axis.ticktext or ()))]
            return [block.title, block.note, *filter(None, [*labels, *(trace.name for trace in block.figure.data)])]
    return [block]
