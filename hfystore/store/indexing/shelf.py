"""The index's folder: files of arrays that never change, and a listing of those in use."""

import json
import mmap
import os
import re
import secrets
import shutil
import tempfile
import zlib
from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from filelock import FileLock, Timeout

from hfystore.store.disk import replacing

LISTING, _LOCK = "listing.json", "lock"
_OURS = re.compile(r"[0-9a-f]{12}(\.[0-9a-f]{8})?|\.listing\.json\.\w+")
_ALIGNMENT = 64


class ArrayFile:
    """Arrays of bytes, mapped into memory. Their lengths and their number end the file."""

    def __init__(self, path: Path) -> None:
        self.name = path.name
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        data = np.frombuffer(self._map, np.uint8)
        numbers = data.view(np.int64)
        lengths = numbers[-1 - numbers[-1] : -1]
        rooms = lengths + -lengths % _ALIGNMENT
        starts = rooms.cumsum() - rooms
        self.arrays = [data[at:][:length] for at, length in zip(starts, lengths, strict=True)]

    def release(self) -> None:
        """Hand the pages that were read back to the system's cache."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)


class Shelf:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open: WeakValueDictionary[str, ArrayFile] = WeakValueDictionary()

    def listing(self) -> Any:
        return json.loads((self._folder / LISTING).read_bytes())

    def read(self, name: str) -> ArrayFile:
        """Raises ValueError if the file's checksum is not the one in its name."""
        if (found := self._open.get(name)) is None:
            path, checksum = self._folder / Path(name).name, 0
            with path.open("rb") as file:
                while chunk := file.read(1 << 20):
                    checksum = zlib.crc32(chunk, checksum)
            if path.suffix != f".{checksum:08x}":
                raise ValueError(f"{name} is damaged")
            found = self._open[name] = ArrayFile(path)
        return found

    @contextmanager
    def locked(self, wait: bool) -> Iterator[bool]:
        """Whether we may write. A private folder stands in for one that cannot be written."""
        if not self._is_writable():
            self._go_private()
        try:
            held = FileLock(self._folder / _LOCK).acquire(blocking=wait)
        except Timeout:
            yield False
        else:
            with held:
                yield True

    def write(self, arrays: Iterable[np.ndarray | Iterable[np.ndarray]]) -> ArrayFile:
        """An array may come in pieces. No fsync: the checksum finds a file that a crash cut."""
        draft, checksum, lengths = self._folder / secrets.token_hex(6), 0, []
        try:
            with draft.open("wb") as file:

                def put(piece: np.ndarray) -> int:
                    nonlocal checksum
                    data = np.ascontiguousarray(piece).ravel().view(np.uint8).data
                    checksum = zlib.crc32(data, checksum)
                    return file.write(data)

                for array in arrays:
                    lengths.append(
                        sum(map(put, [array] if isinstance(array, np.ndarray) else array))
                    )
                    put(np.zeros(-lengths[-1] % _ALIGNMENT, np.uint8))
                put(np.array([*lengths, len(lengths)], np.int64))
            path = draft.replace(draft.with_suffix(f".{checksum:08x}"))
        finally:
            draft.unlink(missing_ok=True)
        written = self._open[path.name] = ArrayFile(path)
        return written

    def publish(self, listing: Any, names: Collection[str]) -> None:
        """Other files go. A process that has one mapped keeps its pages."""
        with replacing(self._folder / LISTING) as file:
            file.write(json.dumps(listing).encode())
        self._prune(names)

    def _prune(self, names: Container[str]) -> None:
        for path in self._folder.iterdir():
            if path.name not in names and _OURS.fullmatch(path.name):
                with suppress(PermissionError):  # Windows keeps a mapped file until the next time
                    path.unlink()

    def _is_writable(self) -> bool:
        try:
            self._folder.mkdir(exist_ok=True)
            tempfile.TemporaryFile(dir=self._folder).close()
        except OSError:
            return False
        return True

    def _private_folder(self) -> Path:
        self._private = tempfile.TemporaryDirectory(prefix="hfystore-")  # removed with this shelf
        return Path(self._private.name)

    def _go_private(self) -> None:
        private = self._private_folder()
        for path in self._folder.glob("*.*"):
            (shutil.copyfile if path.name == LISTING else os.symlink)(path, private / path.name)
        self._folder = private
