"""Imports a plugin from a Python file that is not installed.

The file becomes a submodule of this module, with its path spelled into the name. Another process
that unpickles one of its classes therefore imports the same file.
"""

from __future__ import annotations

import importlib
import os
import sys
import zlib
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

__path__: list[str] = []


def import_file(path: Path) -> ModuleType:
    """Return a file's module. It runs once, and again only after the file has changed."""
    version = zlib.crc32(path.read_bytes())
    return importlib.import_module(f"{__name__}.v{version}_{os.fsencode(path.resolve()).hex()}")


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        # Its neighbours can be imported, but come last: clarabel.py may need the real clarabel.
        folder = os.path.dirname(self.path)
        sys.path.append(folder)
        try:
            # Cached bytecode would miss an edit that is made within the same second.
            exec(self.source_to_code(self.get_data(self.path), self.path), vars(module))
        finally:
            del sys.path[-1 - sys.path[::-1].index(folder)]


class _Finder:
    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        if not fullname.startswith(f"{__name__}.v"):
            return None
        file = os.fsdecode(bytes.fromhex(fullname.rpartition("_")[2]))
        return spec_from_file_location(fullname, file, loader=_Loader(fullname, file))


sys.meta_path.append(_Finder())
