"""Decide whether an export may go live, by comparing its data and its protocol with those of the bundle in use."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from recsys_plugins.console import logger
from recsys_plugins.data.split import Split
from recsys_plugins.errors import NewerFormatError, UserError
from recsys_plugins.pipeline.snapshot import DataSnapshot
from recsys_plugins.retrieval.bundle import read_snapshot
from recsys_plugins.retrieval.data_checks import Check, check_data
from recsys_plugins.retrieval.manifest import Manifest
from recsys_plugins.retrieval.settings import MANIFEST, PREVIOUS
from recsys_plugins.workflows.refreshing import unrelated_data

# These settings say which question a model answers. The others, such as the dates of the cuts, may change each week.
_PROTOCOL_KEYS = ("name", "split", "hold_out", "repeats", "min_rating", "exclude_self", "target_events")
# These checks compare single events. If they apply and pass, two logs are the same, whatever their names.
_CHECKS_OF_EVENTS = ("events kept", "pairs", "clicks by item")


def require_fit_to_go_live(target: Path, new: Split, evaluated: Split, force: bool) -> None:
    """Raise a UserError with the figures if a bundle of this data should not be written to `target`.

    The data must pass `check_data`. The dataset counts as another one if it has another name and does not hold the
    bundle's events. The protocol counts as another one if it differs in its name, `split`, `hold_out`, `repeats`,
    `min_rating`, `exclude_self` or `target_events`. Bundles from releases 0.1.0 and 0.2.0 do not name their protocol,
    so only `repeats`, `exclude_self` and, from 0.2.0, `min_rating` are compared.

    Args:
        target: The bundle's folder. If it holds no bundle, `new` is compared with `evaluated`.
        new: The data that the bundle would be trained on.
        evaluated: The data that the model was evaluated on. It is `new` itself unless the export is given newer data.
        force: Log the problems as a warning, and raise nothing.
    """
    problems = [] if new is evaluated else list(unrelated_data(new, evaluated))
    if in_use := _bundle_in_use(target, force):
        manifest, old = in_use
        reference = f"the bundle in {target} ({manifest.model}, exported {manifest.exported})"
        checks = _compare(old, new, manifest)
        problems += [*_other_protocol(manifest, new), *_other_dataset(manifest, old, evaluated, checks)]
    else:
        reference = f"the evaluated data ({evaluated.info.dataset})"
        checks = [] if new is evaluated else _compare(DataSnapshot.of(evaluated), new, None)
    if not (problems := problems + [check.problem for check in checks if not check.passed]):
        return
    found = f"{new.info.dataset} does not match {reference}:" + "".join(f"\n- {problem}" for problem in problems)
    if not force:
        raise UserError(
            f"Nothing was exported, because {found}\nCheck the data with 'recsys data', and that the experiment is the "
            "right one. If the change is meant, add --force (in Python, force=True)."
        )
    logger.warning(f"Warning: the export is forced, although {found}")


def _bundle_in_use(target: Path, force: bool) -> tuple[Manifest, DataSnapshot] | None:
    """Read the bundle in `target` or, if that is damaged, the one that it replaced. Return None if there is neither."""
    if (target / MANIFEST).exists():
        try:
            return read_snapshot(target)
        except UserError as error:
            if isinstance(error, NewerFormatError) and not force:
                raise UserError(f"Nothing was exported. {error} To discard that bundle, add --force.") from None
            logger.warning(f"The bundle in {target} cannot be read, so it is neither compared nor kept. {error}")
    with suppress(UserError):
        return read_snapshot(target, PREVIOUS)
    return None


def _compare(old: DataSnapshot, new: Split, manifest: Manifest | None) -> list[Check]:
    # A bundle of format version 1 has no count of interactions, and did not save its data's times.
    times_were_saved = manifest is None or manifest.interactions is not None
    only_an_order = new.info.times_are_positions and not isinstance(old.last_time, np.datetime64)
    return check_data(old, DataSnapshot.of(new), times_were_saved and not only_an_order)


def _other_protocol(manifest: Manifest, new: Split) -> Iterator[str]:
    """Yield a problem if the protocol differs in a setting that the bundle has recorded."""
    before, after = manifest.protocol, new.protocol.model_dump(mode="json")
    if changed := [key for key in _PROTOCOL_KEYS if key in before and before[key] != after[key]]:
        changes = ", ".join(f"{key} is {after[key]} in place of {before[key]}" for key in changed)
        yield f"It comes from another protocol: {changes}."


def _other_dataset(manifest: Manifest, old: DataSnapshot, evaluated: Split, checks: list[Check]) -> Iterator[str]:
    """Yield a problem if the model was evaluated on other data than the bundle's model was.

    Weekly files often have a new name each week, so data with another name passes if it has the bundle's events.
    """
    name = evaluated.info.dataset
    if name in (manifest.evaluated_on, manifest.dataset):
        return
    # An older bundle does not say what it was evaluated on, and its window may have moved past that data since.
    if manifest.evaluated_on is None and _have_same_events(checks):
        return
    if not _have_same_events(_compare(old, evaluated, manifest)):
        yield f"It comes from another dataset: {name} in place of {manifest.evaluated_on or manifest.dataset}."


def _have_same_events(checks: list[Check]) -> bool:
    return any(check.passed for check in checks if check.name in _CHECKS_OF_EVENTS)
