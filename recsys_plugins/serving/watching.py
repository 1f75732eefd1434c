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

# The path, inode, size and modification time of each file. They reveal a change without the files being read.
FileStates = list[tuple[Path, int, int, int]]


class WatchedBundle:
    """A bundle that is loaded again whenever it is exported again, or its file of unavailable items changes.

    A request reads the attribute `bundle` once and keeps that object, so a reload never affects a running request.

    Args:
        path: The bundle's folder.
        unavailable: A file with the ids of items that no list may hold.
        mapped: Whether to memory-map the bundle's arrays, so that several processes share them.
        name: What requests and replies call the bundle.

    Attributes:
        bundle: The newest bundle that could be loaded.
        unreadable: The parts, "bundle" or "unavailable", whose newest version cannot be read. Their previous version
            stays in use.
    """

    def __init__(
        self, path: Path | str, unavailable: Path | None = None, mapped: bool = False, name: str = "bundle"
    ) -> None:
        self.name, self._path, self._unavailable, self._mapped = name, Path(path), unavailable, mapped
        self.unreadable: frozenset[str] = frozenset()
        self._bundle_state = self._current_bundle_state()
        self.bundle = Bundle(path, mapped)
        self._unavailable_ids: list[str] = []
        self._unavailable_state = self._last_polled_state = _file_states(unavailable)
        self._read_unavailable()

    def watch(self) -> None:
        """Start a background thread that calls `refresh` every second."""

        def poll() -> None:
            while True:
                sleep(_POLL_SECONDS)
                self.refresh()

        Thread(target=poll, daemon=True).start()

    def refresh(self) -> None:
        """Reload the bundle and the unavailable items, if their files have changed."""
        if (state := self._current_bundle_state()) != self._bundle_state:
            self._bundle_state = state
            self._try_reading("bundle", self._read_bundle)
        # An editor empties a file before it writes it. So the file is read only once two polls find it the same.
        state = _file_states(self._unavailable)
        if state == self._last_polled_state != self._unavailable_state:
            self._unavailable_state = state
            self._try_reading("unavailable", self._read_unavailable)
        self._last_polled_state = state

    def _try_reading(self, part: str, read: Callable[[], None]) -> None:
        """Call `read`, and record in `unreadable` whether it failed. Only the first failure in a row is logged."""
        try:
            read()
        except Exception as error:  # Whatever is wrong with the new files, the server must keep answering.
            if part not in self.unreadable:
                reason = error if isinstance(error, UserError) else f"{type(error).__name__}: {error}."
                logger.info(f"{reason} What was read before stays in use.")
            self.unreadable |= {part}
        else:
            self.unreadable -= {part}

    def _read_bundle(self) -> None:
        bundle = Bundle(self._path, self._mapped)
        bundle.set_unavailable(self._unavailable_ids)
        # The bundle is whole again, so only the manifest, which is the first file, needs watching from now on.
        self.bundle, self._bundle_state = bundle, self._bundle_state[:1]
        freeze_live_objects()
        logger.info(f"Now serving {bundle.manifest.model} as '{self.name}', exported {bundle.manifest.exported}.")

    def _read_unavailable(self) -> None:
        if self._unavailable:
            self._unavailable_ids = read_ids(self._unavailable, "item", self.bundle.pipeline.snapshot.item_ids)
            self.bundle.set_unavailable(self._unavailable_ids)

    def _current_bundle_state(self) -> FileStates:
        """Return the state of the files whose change should cause a reload.

        An export writes the manifest last, so that file usually suffices. While the bundle is damaged, its data files
        are watched too, because they may still be being copied.
        """
        files = [self._path / MANIFEST]
        if "bundle" in self.unreadable:
            with suppress(OSError):
                files += sorted(self._path.glob("data-*/**/*.*"))
        return _file_states(*files)


def freeze_live_objects() -> None:
    """Keep the garbage collector from pausing requests, again and again, to inspect everything that is loaded.

    Frozen garbage is never freed, and may refer to a replaced bundle. So all garbage is collected first.
    """
    gc.unfreeze()
    gc.collect()
    gc.freeze()


def _file_states(*files: Path | None) -> FileStates:
    """Return the states of those of the files that exist."""
    states = []
    for file in filter(None, files):
        with suppress(OSError):
            status = file.stat()
            states.append((file, status.st_ino, status.st_size, status.st_mtime_ns))
    return states
