"""A bundle's folder: `bundle.json`, and the one folder of data files that it names and has checksums of.

A new export writes a data folder of its own and then replaces `bundle.json`, so the folder always holds one whole
bundle, whenever the export is killed.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from uuid import uuid4

from pydantic import Field
from safetensors import SafetensorError

from recsys_plugins.errors import UserError
from recsys_plugins.models.capabilities import Capabilities
from recsys_plugins.pipeline.index import IndexKind
from recsys_plugins.pipeline.sources import Source
from recsys_plugins.retrieval.migrations.version_1 import upgrade_manifest
from recsys_plugins.retrieval.settings import MANIFEST
from recsys_plugins.settings import Settings, validate
from recsys_plugins.storage import fingerprint, reading, without_version, write_json

FORMAT_VERSION = 3

_DATA_FOLDER = re.compile(r"^data-[0-9a-f]{12}$")
_LOCK = ".export.lock"


class MemberInfo(Settings):
    """One model of the bundle. Only a hybrid has several."""

    model: str
    run: str | None  # The identity of the evaluated run. A model from `fit` has none.
    capabilities: Capabilities  # what it can do in the bundle, which may be less than the model can
    scorer: str  # the form in which it is served, in words
    index: IndexKind | None = None  # for vectors
    recall: float | None = None

    @property
    def sources(self) -> list[str]:
        able = {Source.HISTORY: self.capabilities.history, Source.FEATURES: self.capabilities.features}
        return [source.label for source in Source if able.get(source, True)]


class Manifest(Settings):
    """What a bundle holds, and the data behind it. Format version 1 did not record the last three."""

    model: str
    dataset: str
    exported: str
    refit: bool
    users: int
    items: int
    members: list[MemberInfo]
    interactions: int | None = None
    first_event: str | None = None  # None without times
    last_event: str | None = None

    def summary(self) -> dict[str, Any]:
        members = [m.model_dump(exclude={"run", "capabilities"}) | {"sources": m.sources} for m in self.members]
        return self.model_dump(exclude={"dataset", "members"}) | {"members": members}


class _Contents(Settings):
    manifest: Manifest
    folder: Annotated[str, Field(pattern=_DATA_FOLDER)]
    sha256: dict[str, str]


@dataclass(frozen=True)
class Checked:
    """A bundle whose files all match their checksums. `version_1` is its manifest as saved, if it has that format."""

    manifest: Manifest
    folder: Path
    format_version: int
    version_1: dict[str, Any] | None


@contextmanager
def data_folder(target: Path) -> Iterator[Path]:
    """Yield a new folder for the data files. Call `seal` on it last. One export at a time can write to `target`."""
    from filelock import FileLock, Timeout  # a server, which only reads, need not have it

    require_room(target)
    is_new = not target.exists()
    try:
        target.mkdir(parents=True, exist_ok=True)
        with FileLock(target / _LOCK, blocking=False):
            _remove_unused(target)
            try:
                (folder := target / f"data-{uuid4().hex[:12]}").mkdir()
                yield folder
            finally:
                _remove_unused(target)
                if is_new and not (target / MANIFEST).exists():
                    shutil.rmtree(target, ignore_errors=True)
    except Timeout:
        raise UserError(f"Another export is writing to {target}. Wait until it has finished.") from None
    except (OSError, SafetensorError) as error:
        raise UserError(
            f"The bundle could not be written to {target}: {getattr(error, 'strerror', None) or error}. Make room, or "
            "name another folder with --to. A bundle that was there is unchanged."
        ) from None


def seal(folder: Path, manifest: Manifest) -> None:
    """Make this data folder the bundle's."""
    sha256 = {path.name: _digest(path) for path in sorted(folder.iterdir())}
    content = _Contents(manifest=manifest, folder=folder.name, sha256=sha256).model_dump(mode="json")
    write_json(folder.parent / MANIFEST, content | {"checksum": fingerprint(content)}, FORMAT_VERSION)


def open_checked(bundle: Path) -> Checked:
    contents, format_version, version_1 = _read(bundle)
    folder = bundle / contents.folder
    for name, digest in contents.sha256.items():
        if not (folder / name).is_file():
            raise _damaged(bundle, f"{contents.folder}/{name} is missing")
        if _digest(folder / name) != digest:
            raise _damaged(bundle, f"{contents.folder}/{name} does not match its checksum")
    return Checked(contents.manifest, folder, format_version, version_1)


def require_room(target: Path) -> None:
    """`target` must be new, empty or a bundle, which may be damaged."""
    if target.is_file():
        raise UserError(f"{target} is a file, but a bundle is a folder. Name another with --to.")
    names = [path.name for path in target.glob("[!.]*")]
    if names and not any(map(_DATA_FOLDER.match, names)) and _current_folder(target) is None:
        raise UserError(f"{target} holds other files and no bundle. Name a new or empty folder with --to.")


def _remove_unused(bundle: Path) -> None:
    """The data of the bundle that was replaced, and what failed or killed exports left."""
    if (current := _current_folder(bundle)) is None and (bundle / MANIFEST).exists():
        return  # it may be a newer release's, which a failed export must not cost its data
    for path in bundle.iterdir():
        if _DATA_FOLDER.match(path.name) and path != current:
            shutil.rmtree(path, ignore_errors=True)


def _read(bundle: Path) -> tuple[_Contents, int, dict[str, Any] | None]:
    if not (path := bundle / MANIFEST).is_file():
        raise UserError(f"{bundle} is not a bundle: it has no {MANIFEST}. Make one with: recsys export MODEL --to DIR")
    with reading(path):
        saved = json.loads(path.read_bytes())
    content = without_version(saved, FORMAT_VERSION, path)
    if content.pop("checksum", None) != fingerprint(content):
        raise _damaged(bundle, f"{MANIFEST} does not match its checksum")
    if version_1 := content["manifest"] if saved["format_version"] == 1 else None:
        content["manifest"] = upgrade_manifest(version_1)
    return validate(_Contents, content, str(path)), saved["format_version"], version_1


def _current_folder(bundle: Path) -> Path | None:
    with suppress(UserError):
        return bundle / _read(bundle)[0].folder
    return None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _damaged(bundle: Path, reason: str) -> UserError:
    return UserError(f"The bundle {bundle} is damaged: {reason}. Copy or export it again.")
