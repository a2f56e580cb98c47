"""Changes to local files that happen whole or not at all, and that survive a crash."""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from hfystore.errors import writing_to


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


@contextmanager
def writing_file(path: Path) -> Iterator[IO[bytes]]:
    """As `replacing`, for a path that a user names, which may be a link or a device."""
    with writing_to(path):
        is_device = path.exists() and not path.is_file()
        with path.open("wb") if is_device else replacing(path.resolve()) as opened:
            yield opened
