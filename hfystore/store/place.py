"""Where a store lives: a folder, or a prefix in an S3 bucket."""

import os
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

from hfystore.errors import StoreError, first_line, needing

if TYPE_CHECKING:
    from hfystore.store.indexing.shelf import Shelf

DATA_NAME = re.compile(r"data-[0-9a-f]{8}")


def new_data_name() -> str:
    return f"data-{secrets.token_hex(4)}"


class Place(ABC):
    path: Path | str
    options: dict[str, str] | None = None  # for Lance

    def __str__(self) -> str:
        return str(self.path)

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Raises OSError; FileNotFoundError if there is no such file."""

    @abstractmethod
    def ending(self, name: str, count: int) -> tuple[int, bytes]:
        """A file's size and its last bytes. It raises as `read` does."""

    @abstractmethod
    def folders(self) -> list[str]:
        """The names of those directly below."""

    @abstractmethod
    def rewrite(self, name: str, change: Callable[[bytes | None], bytes]) -> None:
        """Replace a small file by what `change` makes of it. The caller is `writing`."""

    @abstractmethod
    def stamp(self) -> Hashable:
        """Changes when the manifest does."""

    @abstractmethod
    def has_store(self) -> bool: ...

    def check_vacant(self) -> None:
        """Refuse a place that holds anything but the remains of a creation that was cut short."""
        if self.has_store():
            raise StoreError(f"{self} already holds a bank: open it, or pass exist_ok=True")

    @abstractmethod
    def size(self) -> int:
        """In bytes."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[None]:
        """Keep out such other writers as can be kept out, and report a failure as ours."""

    @abstractmethod
    def drafting(self) -> AbstractContextManager[Self]:
        """A place to build a store, which appears in this vacant one only once it is whole."""

    @abstractmethod
    def shelf(self, data: str, index: str) -> "Shelf":
        """Of an index in `data`, the folder of the store's table or of a collection's."""


def locate(path: str | os.PathLike[str]) -> Place:
    from hfystore.store.folder import Folder

    check_process()
    if not isinstance(path, str | os.PathLike) or not (name := os.fspath(path)):
        raise StoreError(f"a bank needs the path of a folder or an s3:// address, not {path!r}")
    if name.lower().startswith("s3://"):
        with needing("s3"):
            from hfystore.store.bucket import Bucket

        return Bucket.at(name)
    if "://" in name or name.startswith("s3:/"):  # a Path drops the second slash
        raise StoreError("a bank needs the path of a folder, or an s3:// address as a string")
    try:
        (folder := Path(path).expanduser().resolve()).as_posix().encode()  # Lance needs UTF-8
        folder.exists()
    except (OSError, RuntimeError, ValueError) as error:
        raise StoreError(f"{name!r} cannot be a bank: {first_line(error)}") from error
    return Folder(folder)


def check_process() -> None:
    """Once a bank has been opened, Lance and torch have threads that a forked child lacks."""
    if _first_process() != os.getpid():
        raise StoreError("a bank was opened before this process forked: start workers with 'spawn'")


@cache
def _first_process() -> int:
    return os.getpid()
