"""A store in a local folder. Its writers take turns through a file lock."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from filelock import FileLock

from hfystore.errors import StoreError, writing_to
from hfystore.settings import MANIFEST
from hfystore.store.place import Place

if TYPE_CHECKING:
    from hfystore.store.indexing.shelf import Shelf

_LOCK = "hfystore.lock"


class Folder(Place):
    path: Path

    def __init__(self, path: Path) -> None:
        self.path, self._manifest = path, str(path / MANIFEST)

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.path / name)

    @property
    def is_writable(self) -> bool:
        return os.access(self.path, os.W_OK)

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def stamp(self) -> tuple[int, int]:
        about = os.stat(self._manifest)  # noqa: PTH116  each search comes here
        return about.st_ino, about.st_ctime_ns

    def has_store(self) -> bool:
        return (self.path / MANIFEST).is_file()

    def check_vacant(self) -> None:
        super().check_vacant()
        if self.path.exists() and not self.path.is_dir():
            raise StoreError(f"{self} is a file; a bank needs a folder of its own")
        if self.path.is_dir() and any(self.path.iterdir()) and not (self.path / _LOCK).exists():
            raise StoreError(f"{self} holds other files; a bank needs a folder of its own")

    def size(self) -> int:
        total = 0
        for path in self.path.rglob("*"):
            with suppress(FileNotFoundError):  # pruned by another process
                total += path.stat().st_size if path.is_file() else 0
        return total

    @contextmanager
    def writing(self, make: bool = False) -> Iterator[None]:
        with writing_to(self):
            if make:
                self.path.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path / _LOCK, is_singleton=True).acquire(poll_interval=0.005):
                yield

    @contextmanager
    def drafting(self) -> Iterator[Self]:
        self.check_vacant()
        draft = self.path.with_name(f".{self.path.name}.{secrets.token_hex(4)}")
        try:
            yield type(self)(draft)
            with writing_to(self):
                draft.replace(self.path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def shelf(self, data: str, index: str) -> "Shelf":
        from hfystore.store.indexing.shelf import Shelf

        return Shelf(self.path / data / index)
