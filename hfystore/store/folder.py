"""A store in a local folder. Its writers take turns through a file lock."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from filelock import FileLock

from hfystore.errors import StoreError, writing_to
from hfystore.settings import MANIFEST
from hfystore.store.disk import replacing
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

    def ending(self, name: str, count: int) -> tuple[int, bytes]:
        with (self.path / name).open("rb") as file:
            file.seek(max(0, (size := file.seek(0, os.SEEK_END)) - count))
            return size, file.read()

    def folders(self) -> list[str]:
        return [path.name for path in self.path.glob("*/")]

    def rewrite(self, name: str, change: Callable[[bytes | None], bytes]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        new = change(self.read(name) if (self.path / name).exists() else None)
        with replacing(self.path / name) as file:
            file.write(new)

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
                with suppress(PermissionError):  # an empty folder that another user set up for us
                    self.path.chmod(0o700)
            with FileLock(self.path / _LOCK, is_singleton=True).acquire(poll_interval=0.005):
                yield

    @contextmanager
    def drafting(self) -> Iterator[Self]:
        self.check_vacant()
        draft = self.path.with_name(f".{self.path.name}.draft-{secrets.token_hex(4)}")
        try:
            yield type(self)(draft)
            with writing_to(self):
                draft.replace(self.path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def shelf(self, data: str, index: str) -> "Shelf":
        from hfystore.store.indexing.shelf import Shelf

        return Shelf(self.path / data / index)
