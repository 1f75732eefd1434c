"""A bundle's folder: `bundle.json`, and the one folder of data files that it names and has checksums of.

A new export writes a data folder of its own and then replaces `bundle.json`, so the folder always holds one whole
bundle, whenever the export is killed.
"""

import hashlib
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import uuid4

from pydantic import Field

from recsys_plugins.data.features import Feature
from recsys_plugins.errors import UserError
from recsys_plugins.models.capabilities import Capabilities, Source
from recsys_plugins.pipeline.mixers import Mixer
from recsys_plugins.retrieval.settings import IndexKind
from recsys_plugins.settings import Settings, validate
from recsys_plugins.storage import atomic_folder, fingerprint, read_json, write_json

FORMAT_VERSION = 1
MANIFEST = "bundle.json"

_DATA_FOLDER = re.compile(r"^data-[0-9a-f]{12}$")


class MemberInfo(Settings):
    """One model of the bundle. Only a hybrid has several."""

    model: str
    run: str  # its identity
    capabilities: Capabilities  # what it can do in the bundle, which may be less than the model can
    index: IndexKind | None = None  # None for stored lists
    recall: float | None = None
    tower: Literal["onnx", "ridge"] | None = None
    similar: IndexKind | Literal["same index", "stored"] | None = None

    @property
    def sources(self) -> list[str]:
        able = {Source.HISTORY: self.capabilities.history, Source.FEATURES: self.capabilities.features}
        return [source.label for source in Source if able.get(source, True)]


class Manifest(Settings):
    model: str
    dataset: str
    exported: str
    refit: bool
    users: int
    items: int
    features: list[Feature]
    members: list[MemberInfo]
    mixer: Mixer | None
    mixed_depth: int  # of the members' lists that a hybrid mixes

    def summary(self) -> dict[str, Any]:
        members = [m.model_dump(include={"model", "index", "recall"}) | {"sources": m.sources} for m in self.members]
        return self.model_dump(include={"model", "exported", "refit", "users", "items"}) | {"members": members}


class _Contents(Settings):
    manifest: Manifest
    folder: Annotated[str, Field(pattern=_DATA_FOLDER)]
    sha256: dict[str, str]


def require_room(target: Path) -> None:
    """`target` must be new, empty or a bundle."""
    if target.is_file():
        raise UserError(f"{target} is a file, but a bundle is a folder. Name another with --to.")
    names = [path.name for path in target.glob("[!.]*")]
    if names and not any(map(_DATA_FOLDER.match, names)):
        raise UserError(f"{target} holds other files and no bundle. Name a new or empty folder with --to.")


@contextmanager
def data_folder(target: Path) -> Iterator[Path]:
    """Yield a new folder for the data files. Call `seal` on it last."""
    with nullcontext(target) if target.exists() else atomic_folder(target) as root:
        folder = root / f"data-{uuid4().hex[:12]}"
        folder.mkdir()
        try:
            yield folder
        finally:
            if _current_folder(root) != folder:
                shutil.rmtree(folder, ignore_errors=True)


def seal(folder: Path, manifest: Manifest) -> None:
    """Make this data folder the bundle's, and remove the one that it replaces."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    sha256 = {path.relative_to(folder).as_posix(): _digest(path) for path in files}
    content = _Contents(manifest=manifest, folder=folder.name, sha256=sha256).model_dump(mode="json")
    replaced = _current_folder(folder.parent)
    write_json(folder.parent / MANIFEST, content | {"checksum": fingerprint(content)}, FORMAT_VERSION)
    if replaced:
        shutil.rmtree(replaced, ignore_errors=True)


def open_checked(bundle: Path) -> tuple[Manifest, Path]:
    """The manifest and the data folder, once every file has passed its checksum."""
    contents = _read(bundle)
    folder = bundle / contents.folder
    for name, digest in contents.sha256.items():
        if not (folder / name).is_file():
            raise _damaged(bundle, f"{contents.folder}/{name} is missing")
        if _digest(folder / name) != digest:
            raise _damaged(bundle, f"{contents.folder}/{name} does not match its checksum")
    return contents.manifest, folder


def _read(bundle: Path) -> _Contents:
    if not (bundle / MANIFEST).is_file():
        raise UserError(f"{bundle} is not a bundle: it has no {MANIFEST}. Make one with: recsys export MODEL --to DIR")
    content = read_json(bundle / MANIFEST, FORMAT_VERSION)
    if content.pop("checksum", None) != fingerprint(content):
        raise _damaged(bundle, f"{MANIFEST} does not match its checksum")
    return validate(_Contents, content, str(bundle / MANIFEST))


def _current_folder(bundle: Path) -> Path | None:
    with suppress(UserError):
        return bundle / _read(bundle).folder
    return None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _damaged(bundle: Path, reason: str) -> UserError:
    return UserError(f"The bundle {bundle} is damaged: {reason}. Copy or export it again.")
