"""A bundle's folder: `bundle.json`, and the one folder of data files that it names and has checksums of.

An export writes a new data folder and only then replaces `bundle.json`. So the folder holds one complete bundle even
if the export is killed. The replaced `bundle.json` is kept unchanged as `previous.json`, together with its data folder.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any
from uuid import uuid4

from pydantic import Field
from safetensors import SafetensorError

from recsys_plugins.errors import UserError
from recsys_plugins.inputs import note_file
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.nesting import require_shallow_json
from recsys_plugins.pipeline.index import IndexKind
from recsys_plugins.pipeline.sources import Source
from recsys_plugins.retrieval.migrations.version_1 import upgrade_manifest
from recsys_plugins.retrieval.settings import MANIFEST, PREVIOUS
from recsys_plugins.settings import Settings, validate
from recsys_plugins.storage import atomic_file, fingerprint, reading, without_version, write_json

FORMAT_VERSION = 3

_DATA_FOLDER = re.compile(r"^data-[0-9a-f]{12}$")
_LOCK = ".export.lock"


class MemberInfo(Settings):
    """Describes one model in a bundle. Only a hybrid has several.

    Attributes:
        model: The model's name.
        run: The identity of the evaluated run, or None for a model from `fit`.
        capabilities: What the model can do in the bundle, which may be less than it can do in memory.
        scorer: The form in which it is served, such as "vectors".
        index: The kind of index over its item vectors, if it has any.
        recall: That index's recall@10 against exact search.
    """

    model: str
    run: str | None
    capabilities: Capabilities
    scorer: str
    index: IndexKind | None = None
    recall: float | None = None

    @property
    def sources(self) -> list[str]:
        """The values that a reply's `source` can have for this model."""
        supported = {Source.HISTORY: self.capabilities.history, Source.FEATURES: self.capabilities.features}
        return [source.label for source in Source if supported.get(source, True)]


class Manifest(Settings):
    """Describes a bundle and the data that it was trained on.

    Attributes:
        model: The name of the model or hybrid.
        dataset: The dataset's name.
        exported: The time of the export, in ISO 8601 format.
        refit: Whether the model was trained on all rows, including those that were held out for evaluation.
        users: The number of users or, under next-click, of the sessions that it was trained on.
        items: The number of items.
        members: A description of each model.
        interactions: The number of stored events. Like the next two, it is None in a bundle of format version 1.
        first_event: The time of the earliest event, or None if the data has no times.
        last_event: The time of the latest event, or None if the data has no times.
        evaluated_on: The name of the dataset that the model was evaluated on. Format versions 1 and 2 lack it.
        protocol: The protocol's settings. For format versions 1 and 2, only those that the bundle's data shows.
        reading: The `dataset.*` settings that say what the data's rows mean, by which `evaluate` reads later rows.
    """

    model: str
    dataset: str
    exported: str
    refit: bool
    users: int
    items: int
    members: list[MemberInfo]
    interactions: int | None = None
    first_event: str | None = None
    last_event: str | None = None
    evaluated_on: str | None = None
    protocol: dict[str, Any] = {}
    reading: dict[str, Any] = {}

    @property
    def users_text(self) -> str:
        """The number of users in words for a message. A model for the next click was trained on sessions."""
        return f"{self.users:,} {'sessions' if self.protocol.get('split') == 'next-click' else 'users'}"

    def summary(self) -> dict[str, Any]:
        """Return the main facts as a dictionary for JSON output."""
        members = [m.model_dump(exclude={"run", "capabilities"}) | {"sources": m.sources} for m in self.members]
        left_out = {"dataset", "members", "evaluated_on", "protocol", "reading"}
        return self.model_dump(exclude=left_out) | {"members": members}

    def describe_data(self) -> str:
        """Return a sentence with the size of the data and the time that it spans."""
        rows = "" if self.interactions is None else f"{self.interactions:,} interactions of "
        span = f", from {self.first_event} to {self.last_event}" if self.last_event else ", without times"
        return f"Its data is {self.dataset}: {rows}{self.users_text} with {self.items:,} items{span}."


class _Contents(Settings):
    """The contents of `bundle.json`: the manifest, the data folder's name and the checksum of each file in it."""

    manifest: Manifest
    folder: Annotated[str, Field(pattern=_DATA_FOLDER)]
    sha256: dict[str, str]


@contextmanager
def data_folder(target: Path) -> Iterator[Path]:
    """Lock the bundle folder `target`, and yield a new folder inside it for the data files.

    Call `write_manifest` when the files are complete. Otherwise the new folder is removed when the block ends.
    """
    require_room(target)
    is_new = not target.exists()
    try:
        target.mkdir(parents=True, exist_ok=True)
        with _locked(target):
            _remove_unused(target)
            try:
                (folder := target / f"data-{uuid4().hex[:12]}").mkdir()
                yield folder
            finally:
                _remove_unused(target)
                if is_new and not (target / MANIFEST).exists():
                    shutil.rmtree(target, ignore_errors=True)
    except (OSError, SafetensorError) as error:
        raise UserError(
            f"The bundle could not be written to {target}: {getattr(error, 'strerror', None) or error}. Make room, or "
            "name another folder with --to. A bundle that was there is unchanged."
        ) from None


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Write `bundle.json` beside the data folder `folder`, which makes that folder the bundle's current data.

    The replaced bundle is kept if it is whole. A damaged one does not take the place of the one that is kept.
    """
    bundle = folder.parent
    sha256 = {path.name: _digest(path) for path in sorted(folder.iterdir())}
    content = _Contents(manifest=manifest, folder=folder.name, sha256=sha256).model_dump(mode="json")
    with atomic_file(bundle / MANIFEST) as draft:
        write_json(draft, content | {"checksum": fingerprint(content)}, FORMAT_VERSION)
        with suppress(UserError), atomic_file(bundle / PREVIOUS) as kept:
            read_and_verify(bundle)
            shutil.copyfile(bundle / MANIFEST, kept)


def rollback(bundle: Path | str) -> Manifest:
    """Bring back the bundle that the last export replaced, as `recsys rollback` does.

    The two bundles change places, so a second call undoes the first. A running server switches by itself.

    Args:
        bundle: The folder that `export` wrote.

    Returns:
        A description of the bundle that is now in use.

    Raises:
        UserError: If no earlier bundle is kept, or if it is damaged. Nothing is changed then.
    """
    bundle = Path(bundle)
    if not (bundle / PREVIOUS).is_file():
        _read(bundle)  # This names the mistake if the folder holds no bundle at all.
        raise _nothing_kept(bundle)
    with _locked(bundle):
        try:
            manifest, folder, _ = read_and_verify(bundle, PREVIOUS)
        except UserError as error:
            raise UserError(f"The earlier bundle cannot be used, so nothing was changed. {error}") from None
        if folder == _named_folder(bundle, MANIFEST):  # An export was killed between writing the two files.
            raise _nothing_kept(bundle)
        # The earlier bundle goes live first. If the process is killed after that, only the unwanted one is lost.
        with atomic_file(bundle / PREVIOUS) as kept:
            kept.write_bytes((bundle / MANIFEST).read_bytes() if (bundle / MANIFEST).exists() else b"")
            (bundle / PREVIOUS).replace(bundle / MANIFEST)
    return manifest


def read_and_verify(bundle: Path, file_name: str = MANIFEST) -> tuple[Manifest, Path, dict[str, Any]]:
    """Check every file's checksum. Return the manifest, the data folder, and the manifest's file as it was saved."""
    contents, saved = _read(bundle, file_name)
    folder = bundle / contents.folder
    note_file(folder)
    note_file(bundle / MANIFEST)
    for name, digest in contents.sha256.items():
        if not (folder / name).is_file():
            raise _damaged(bundle, f"{contents.folder}/{name} is missing")
        if _digest(folder / name) != digest:
            raise _damaged(bundle, f"{contents.folder}/{name} does not match its checksum")
    return contents.manifest, folder, saved


def require_room(target: Path) -> None:
    """Raise a UserError unless `target` is missing, is an empty folder, or holds a bundle, even a damaged one."""
    if target.is_file():
        raise UserError(f"{target} is a file, but a bundle is a folder. Name another with --to.")
    names = [path.name for path in target.glob("[!.]*")]
    if names and not any(map(_DATA_FOLDER.match, names)) and _named_folder(target, MANIFEST) is None:
        raise UserError(f"{target} holds other files and no bundle. Name a new or empty folder with --to.")


@contextmanager
def _locked(bundle: Path) -> Iterator[None]:
    """Keep other exports and rollbacks out of the bundle's folder."""
    from filelock import FileLock, Timeout

    try:
        with FileLock(bundle / _LOCK, blocking=False):
            yield
    except Timeout:
        raise UserError(f"Another export or rollback is writing to {bundle}. Wait until it has finished.") from None


def _remove_unused(bundle: Path) -> None:
    """Remove the data folders of older bundles and of failed exports, which neither manifest names."""
    if (current := _named_folder(bundle, MANIFEST)) is None and (bundle / MANIFEST).exists():
        return  # An unreadable manifest may come from a newer release. Its data must survive a failed export.
    in_use = (current, _named_folder(bundle, PREVIOUS))
    for path in bundle.iterdir():
        if _DATA_FOLDER.match(path.name) and path not in in_use:
            shutil.rmtree(path, ignore_errors=True)


def _read(bundle: Path, file_name: str = MANIFEST) -> tuple[_Contents, dict[str, Any]]:
    """Return the contents of a manifest's file twice: converted to the current format, and as they were saved."""
    if not (path := bundle / file_name).is_file():
        raise UserError(f"{bundle} is not a bundle: it has no {MANIFEST}. Make one with: recsys export MODEL --to DIR")
    # Some libraries raise Python's recursion limit, so the parser cannot be relied on to refuse deep nesting.
    require_shallow_json([text := path.read_bytes()], str(path))
    with reading(path):
        saved = json.loads(text)
    content = without_version(saved, FORMAT_VERSION, path)
    if content.pop("checksum", None) != fingerprint(content):
        raise _damaged(bundle, f"{file_name} does not match its checksum")
    if saved["format_version"] == 1:
        content["manifest"] = upgrade_manifest(saved["manifest"])
    return validate(_Contents, content, str(path)), saved


def _named_folder(bundle: Path, file_name: str) -> Path | None:
    """Return the data folder that a manifest's file names, or None if that file is missing or cannot be read."""
    with suppress(UserError):
        return bundle / _read(bundle, file_name)[0].folder
    return None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _nothing_kept(bundle: Path) -> UserError:
    return UserError(f"{bundle} holds no earlier bundle. One is kept when an export replaces it.")


def _damaged(bundle: Path, reason: str) -> UserError:
    return UserError(f"The bundle {bundle} is damaged: {reason}. Copy or export it again.")
