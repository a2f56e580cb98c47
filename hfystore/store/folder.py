"""A store's folder: its write lock, and changes to it that happen whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

from filelock import FileLock

from hfystore.errors import HfyError, StoreError, first_line, interruptible
from hfystore.settings import MANIFEST

_LOCK = "hfystore.lock"


def locate(path: str | os.PathLike[str]) -> Path:
    check_process()
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "://" in os.fspath(path):
        raise StoreError(f"a bank needs the path of a local folder, not {path!r}")
    try:
        (folder := Path(path).expanduser().resolve()).as_posix().encode()  # Lance needs UTF-8
        folder.exists()
    except (OSError, RuntimeError, ValueError) as error:
        raise StoreError(f"{os.fspath(path)!r} cannot be a bank: {first_line(error)}") from error
    return folder


def check_process() -> None:
    """Once a bank has been opened, Lance and torch have threads that a forked child lacks."""
    if _first_process() != os.getpid():
        raise StoreError("a bank was opened before this process forked: start workers with 'spawn'")


@cache
def _first_process() -> int:
    return os.getpid()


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


@contextmanager
def writing(folder: Path, make: bool = False) -> Iterator[None]:
    """Hold the store's write lock, and report a failure of the disk as ours."""
    try:
        if make:
            folder.mkdir(parents=True, exist_ok=True)
        with (
            FileLock(folder / _LOCK, is_singleton=True).acquire(poll_interval=0.005),
            interruptible(),
        ):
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
        flush(path.parent, ())
    finally:
        draft.unlink(missing_ok=True)


def files_in(folder: Path) -> set[str]:
    return {f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names}


def flush(folder: Path, files: Collection[str] | None = None) -> None:
    """Wait until some files below a folder, or all, and their names, are on the disk."""
    if os.name == "posix":
        files = files_in(folder) if files is None else files
        for path in {*files, *map(os.path.dirname, files), str(folder)}:
            with suppress(FileNotFoundError):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)


def remove(*paths: Path) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
