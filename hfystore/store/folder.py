"""A store's folder: its manifest, its format version and its write lock."""

import json
import os
import pkgutil
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

from hfystore.errors import HfyError, StoreError, first_line
from hfystore.settings import MANIFEST

Manifest = dict[str, Any]
_LOCK = "hfystore.lock"


def locate(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "://" in os.fspath(path):
        raise StoreError(f"a bank needs the path of a local folder, not {path!r}")
    try:
        (folder := Path(path).expanduser().resolve()).as_posix().encode()  # Lance needs UTF-8
        folder.exists()
    except (OSError, RuntimeError, ValueError) as error:
        raise StoreError(f"{os.fspath(path)!r} cannot be a bank: {first_line(error)}") from error
    return folder


def exists(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def size(folder: Path) -> int:
    """Bytes on disk."""
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # pruned by another process
            total += path.stat().st_size if path.is_file() else 0
    return total


def check_vacant(folder: Path) -> None:
    """Refuse a place that holds anything but the remains of a creation that was cut short."""
    if exists(folder):
        raise StoreError(f"{folder} already holds a bank: open it, or pass exist_ok=True")
    if folder.exists() and not folder.is_dir():
        raise StoreError(f"{folder} is a file; a bank needs a folder of its own")
    if folder.is_dir() and any(folder.iterdir()) and not (folder / _LOCK).exists():
        raise StoreError(f"{folder} holds other files; a bank needs a folder of its own")


def create(folder: Path, manifest: Manifest, files: Mapping[str, bytes], exist_ok: bool) -> bool:
    """Make a store by running every migration; False if it was there. Its manifest comes last."""
    if exist_ok and exists(folder):
        return False
    check_vacant(folder)
    with writing(folder, make=True):
        if exist_ok and exists(folder):  # another process was quicker
            return False
        check_vacant(folder)
        if any(folder.glob("*.lance/data/*")):
            raise StoreError(f"{folder} holds a bank that has lost its {MANIFEST}")
        for name, content in files.items():
            with replacing(folder / name) as file:
                file.write(content)
        _migrate(folder, manifest | {"format": 0})
    return True


def read_manifest(folder: Path) -> Manifest:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version = int(manifest["format"])
    except (FileNotFoundError, NotADirectoryError):
        raise StoreError(f"there is no bank at {folder}") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StoreError(f"cannot read {folder / MANIFEST}: {first_line(error)}") from error
    if version != (known := len(_steps())):
        raise StoreError(f"{folder} has format {version}; this hfystore reads format {known}")
    return manifest


@contextmanager
def writing(folder: Path, make: bool = False) -> Iterator[None]:
    """Hold the store's write lock, and report a failure of the disk as ours."""
    try:
        if make:
            folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / _LOCK, is_singleton=True):
            yield
    except HfyError:
        raise
    except (OSError, RuntimeError) as error:
        raise StoreError(f"cannot write to {folder}: {first_line(error)}") from error


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """A place to build a store that takes the vacant `folder`'s name only once it is whole."""
    check_vacant(folder)
    draft = folder.with_name(f".{folder.name}.{secrets.token_hex(4)}")
    try:
        yield draft
        draft.replace(folder)
    except OSError as error:
        raise StoreError(f"cannot write to {folder}: {first_line(error)}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that appears whole or not at all."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _steps() -> list[str]:
    package = import_module("hfystore.migrations")
    return sorted(f"{package.__name__}.{m.name}" for m in pkgutil.iter_modules(package.__path__))


def _migrate(folder: Path, manifest: Manifest) -> None:
    for step in _steps()[manifest["format"] :]:
        manifest = import_module(step).apply(folder, manifest)
        manifest["format"] += 1
    with replacing(folder / MANIFEST) as file:
        file.write(json.dumps(manifest, indent=2).encode())
