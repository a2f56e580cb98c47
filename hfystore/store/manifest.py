"""A store's manifest: making a store, reading its format, and migrating an older one."""

import json
import os
import pkgutil
import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from hfystore.errors import StoreError, first_line
from hfystore.settings import MANIFEST
from hfystore.store import folder as folders

Manifest = dict[str, Any]

# A manifest may be someone else's, so the names in it must not lead out of the folder.
_DATA, _TABLE = re.compile(r"\.|data-[0-9a-f]+"), re.compile(r"\w+")


def create(folder: Path, manifest: Manifest, files: Mapping[str, bytes], exist_ok: bool) -> bool:
    """Make a store by running every migration; False if it was there. Its manifest comes last."""
    if exist_ok and folders.exists(folder):
        return False
    folders.check_vacant(folder)
    with folders.writing(folder, make=True):
        if exist_ok and folders.exists(folder):  # another process was quicker
            return False
        folders.check_vacant(folder)
        if any(folder.glob("**/*.lance/data/*")):
            raise StoreError(f"{folder} holds a bank that has lost its {MANIFEST}")
        for name, content in files.items():
            with folders.replacing(folder / name) as file:
                file.write(content)
        manifest = manifest | {"format": 0}
        while manifest["format"] < len(steps()):
            manifest = _step(folder, manifest)
        folders.flush(folder)
        save(folder, manifest)
    return True


def read(folder: Path) -> Manifest:
    """The manifest as it is on disk. A newer format is refused."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version = manifest["format"] = int(manifest["format"])
        if not 0 < version <= (known := len(steps())):
            raise StoreError(f"{folder} has format {version}; this hfystore reads up to {known}")
        if not (_DATA.fullmatch(manifest.get("data", ".")) and _TABLE.fullmatch(manifest["table"])):
            raise ValueError("it names a table outside the bank")
        int(manifest["columns"]["keys"]["dim"])
    except (FileNotFoundError, NotADirectoryError):
        raise StoreError(f"there is no bank at {folder}") from None
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise StoreError(f"cannot read {folder / MANIFEST}: {first_line(error)}") from error
    return manifest


def current(folder: Path) -> Manifest:
    """The manifest in today's format. A folder that cannot be written is migrated in memory."""
    if (manifest := read(folder))["format"] < len(steps()) and os.access(folder, os.W_OK):
        return migrate(folder)
    while manifest["format"] < len(steps()):
        manifest = _step(folder, manifest)
    return manifest


def migrate(folder: Path) -> Manifest:
    """Each step takes effect whole or not at all."""
    if (manifest := read(folder))["format"] < len(steps()):
        with folders.writing(folder):
            while (manifest := read(folder))["format"] < len(steps()):
                stepped = _step(folder, manifest)
                folders.flush(folder)
                save(folder, stepped)
    return manifest


def save(folder: Path, manifest: Manifest) -> None:
    with folders.replacing(folder / MANIFEST) as file:
        file.write(json.dumps(manifest, indent=2).encode())


def steps() -> list[str]:
    package = import_module("hfystore.migrations")
    return sorted(f"{package.__name__}.{m.name}" for m in pkgutil.iter_modules(package.__path__))


def _step(folder: Path, manifest: Manifest) -> Manifest:
    version, before = manifest["format"] + 1, set(folder.iterdir())
    try:
        return import_module(steps()[version - 1]).apply(folder, manifest) | {"format": version}
    except Exception as error:
        folders.remove(*set(folder.iterdir()) - before)
        raise StoreError(
            f"cannot take {folder} to format {version}: {first_line(error)}"
        ) from error
