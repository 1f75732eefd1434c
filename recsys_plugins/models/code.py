"""The source files that decide a model, so that a saved run or search can tell when they have changed."""

import ast
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Self

import psutil

from recsys_plugins.storage import fingerprint

_PACKAGE = Path(__file__).parents[1]
# The packages whose code decides a run's lists and figures on a given split.
_TRAINING_PACKAGES = ("core", "data", "evaluation", "pipeline", "bridge", "models")


@dataclass(frozen=True)
class SourceFile:
    module: str
    path: Path
    content: bytes

    @property
    def name(self) -> str:
        """The file's path relative to the folder from which it is imported, which is the same on every machine."""
        packages = self.module.split(".")[: None if self.path.name == "__init__.py" else -1]
        return "/".join([*packages, self.path.name])


@dataclass(frozen=True)
class Code:
    """An outside plugin's file and the local modules that it imports, as they were when it was loaded."""

    files: tuple[SourceFile, ...] = ()

    @classmethod
    def of(cls, module: str, path: Path) -> Self:
        """Collect a module's file and all that it imports, also inside functions, except installed libraries."""
        plugin_package = module.partition(".")[0]
        found = {path: SourceFile(module, path, path.read_bytes())}
        unread = [found[path]]
        while unread:
            for imported in _imported_names(unread.pop()):
                for name, file in _local_files(imported, plugin_package):
                    if file not in found:
                        found[file] = SourceFile(name, file, file.read_bytes())
                        unread.append(found[file])
        return cls(tuple(found.values()))

    @property
    def digests(self) -> dict[str, str]:
        return {file.name: _digest(file.content) for file in self.files}

    def is_newer_than_process(self) -> bool:
        """Return whether a file was edited after this process started, and may so differ from what was imported."""
        started = psutil.Process().create_time()
        return any(file.path.stat().st_mtime > started for file in self.files if file.path.is_file())

    def is_on_disk(self) -> bool:
        """Return whether every file still has the content that it had when the plugin was loaded."""
        return all(file.path.is_file() and file.path.read_bytes() == file.content for file in self.files)


def changed_files(digests: Mapping[str, str] | None, code: Code | None) -> str:
    """Return the names of the files of `code` that no longer have these digests, or an empty text."""
    if digests is None or code is None:
        return ""
    return ", ".join(sorted({name for name, _ in digests.items() ^ code.digests.items()}))


@cache
def training_code_digest() -> str:
    """Return a digest of the code in this package that trains, scores and grades models."""
    files = sorted(file for package in _TRAINING_PACKAGES for file in (_PACKAGE / package).rglob("*.py"))
    return fingerprint([_digest(file.read_bytes()) for file in files])


def _digest(content: bytes) -> str:
    # Git may change the ends of lines when it checks a file out.
    return fingerprint(content.replace(b"\r\n", b"\n").hex())


def _imported_names(file: SourceFile) -> Iterator[str]:
    """Yield the dotted names that a file imports. `from a import b` gives `a.b`, since `b` may be a module."""
    package = file.module if file.path.name == "__init__.py" else file.module.rpartition(".")[0]
    yield package
    # A module with a syntax error cannot have been imported, so the model does not use it.
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(file.content)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    parent = resolve_name("." * node.level + (node.module or ""), package)
                    yield from (f"{parent}.{alias.name}" for alias in node.names)


def _local_files(imported: str, plugin_package: str) -> Iterator[tuple[str, Path]]:
    """Yield the module and the file of each part of a dotted name, without importing anything."""
    module, *parts = imported.split(".")
    spec = find_spec(module) if module not in ("", "__main__", _PACKAGE.name) else None
    if spec is None:
        return
    folders = [Path(folder).resolve() for folder in spec.submodule_search_locations or ()]
    files = [Path(spec.origin).resolve()] if spec.origin and spec.origin.endswith(".py") else []
    if module != plugin_package and any(map(_is_installed, files + folders)):
        return
    yield from ((module, file) for file in files if file.is_file())
    for part in parts:
        module, folders = f"{module}.{part}", [folder / part for folder in folders]
        files = [file for folder in folders for file in (folder / "__init__.py", folder.with_suffix(".py"))]
        yield from ((module, file) for file in files if file.is_file())


def _is_installed(path: Path) -> bool:
    standard_library = Path(sysconfig.get_path("stdlib")).resolve()
    return path.is_relative_to(standard_library) or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
