"""Import a plugin's file by its path, and again whenever it or a module that it imports has changed."""

import sys
from importlib import invalidate_caches, util
from pathlib import Path
from types import ModuleType

from recsys_plugins.errors import UserError
from recsys_plugins.inputs import note_file
from recsys_plugins.models.code import Code
from recsys_plugins.storage import fingerprint

# This holds the plugins of one folder at a time, because two folders may have helper modules of the same name.
_loaded: dict[Path, tuple[ModuleType, Code]] = {}
_added_to_path: list[str] = []


def load_file(path: Path, imported: ModuleType | None = None) -> tuple[ModuleType, Code]:
    """Return the module of a plugin's file, and its source code.

    Args:
        path: The file.
        imported: The file's module, if the user has already imported it.
    """
    if not path.is_file():
        raise UserError(f"The model file {path} does not exist.")
    if any(other.parent != path.parent or not code.is_on_disk() for other, (_, code) in _loaded.items()):
        _forget_loaded()
    _import_from(path.parent)
    if path not in _loaded or imported not in (None, _loaded[path][0]):
        module = imported or _execute(path)
        _loaded[path] = module, Code.of("__plugin__", path)
    note_file(path)
    return _loaded[path]


def _forget_loaded() -> None:
    for _, code in _loaded.values():
        for file in code.files[1:]:
            sys.modules.pop(file.module, None)
    _loaded.clear()


def _import_from(folder: Path) -> None:
    """Let a plugin import the modules beside it. They come last, so that none hides a library."""
    for added in set(_added_to_path) & set(sys.path):
        # Only the last entry is removed, because an earlier one for the same folder was added by the user.
        del sys.path[-1 - sys.path[::-1].index(added)]
    _added_to_path[:] = [] if str(folder) in sys.path else [str(folder)]
    sys.path.extend(_added_to_path)


def _execute(path: Path) -> ModuleType:
    name = f"recsys_plugin_{fingerprint(str(path))}"
    spec = util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = util.module_from_spec(spec)
    invalidate_caches()
    try:
        # Python's loader is not used, because its cache of compiled files misses an edit made within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        del sys.modules[name]
        raise UserError(f"{path} could not be imported: {type(error).__name__}: {error}") from error
    return module
