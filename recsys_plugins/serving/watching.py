"""The bundle that is being served, kept current while the server runs."""

import gc
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Thread
from time import sleep

from recsys_plugins.console import logger
from recsys_plugins.errors import UserError
from recsys_plugins.retrieval.bundle import Bundle
from recsys_plugins.retrieval.id_files import read_ids
from recsys_plugins.retrieval.settings import MANIFEST

_POLL_SECONDS = 1

# What tells that files have changed without reading them.
Stamp = list[tuple[Path, int, int, int]]


class WatchedBundle:
    """A request takes `bundle` once and keeps it, so replacing it disturbs none.

    Args:
        path: The bundle's folder.
        unavailable: A file of items that no list may hold.
        mapped: As for `Bundle`.

    Attributes:
        faults: "bundle" or "unavailable", while the newest form of either cannot be read and the one before it is used.
    """

    def __init__(self, path: Path | str, unavailable: Path | None = None, mapped: bool = False) -> None:
        self._path, self._unavailable, self._mapped = Path(path), unavailable, mapped
        self.faults: frozenset[str] = frozenset()
        self._bundle_stamp = self._stamp_of_bundle()
        self.bundle = Bundle(path, mapped)
        self._unavailable_ids: list[str] = []
        self._unavailable_stamp = self._settling_stamp = self._stamp_of_unavailable()
        self._read_unavailable()

    def watch(self) -> None:
        def poll() -> None:
            while True:
                sleep(_POLL_SECONDS)
                self.refresh()

        Thread(target=poll, daemon=True).start()

    def refresh(self) -> None:
        """Take up whatever has changed."""
        if (stamp := self._stamp_of_bundle()) != self._bundle_stamp:
            self._bundle_stamp = stamp
            self._attempt("bundle", self._read_bundle)
        # An editor empties a file before it writes it, so a change counts once it has held for two looks.
        stamp, settled = self._stamp_of_unavailable(), self._settling_stamp
        self._settling_stamp = stamp
        if stamp == settled != self._unavailable_stamp:
            self._unavailable_stamp = stamp
            self._attempt("unavailable", self._read_unavailable)

    def _attempt(self, part: str, read: Callable[[], None]) -> None:
        try:
            read()
        except Exception as error:  # whatever is wrong with the new files, serving goes on
            if part not in self.faults:
                reason = error if isinstance(error, UserError) else f"{type(error).__name__}: {error}."
                logger.info(f"{reason} What was read before stays in use.")
            self.faults |= {part}
        else:
            self.faults -= {part}

    def _read_bundle(self) -> None:
        bundle = Bundle(self._path, self._mapped)
        bundle.set_unavailable(self._unavailable_ids)
        self.bundle, self._bundle_stamp = bundle, self._bundle_stamp[:1]
        gc.freeze()  # as at the start
        logger.info(f"Now serving {bundle.manifest.model}, exported {bundle.manifest.exported}.")

    def _read_unavailable(self) -> None:
        if self._unavailable:
            self._unavailable_ids = read_ids(self._unavailable, "item", self.bundle.pipeline.snapshot.item_ids)
            self.bundle.set_unavailable(self._unavailable_ids)

    def _stamp_of_bundle(self) -> Stamp:
        """The manifest alone, unless the bundle is damaged: a copy that is under way may yet make it whole."""
        files = [self._path / MANIFEST]
        if "bundle" in self.faults:
            with suppress(OSError):
                files += sorted(self._path.glob("data-*/**/*.*"))
        return _stamp(files)

    def _stamp_of_unavailable(self) -> Stamp:
        return _stamp([self._unavailable] if self._unavailable else [])


def _stamp(files: list[Path]) -> Stamp:
    stamp = []
    for file in files:
        with suppress(OSError):
            status = file.stat()
            stamp.append((file, status.st_ino, status.st_size, status.st_mtime_ns))
    return stamp
