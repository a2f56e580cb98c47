"""Replacing all of a store's data while others use it. One write of the manifest swaps."""

import json
import os
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, cast

from filelock import FileLock, Timeout

from hfystore.errors import Reencoded, StoreError
from hfystore.settings import MANIFEST
from hfystore.store import disk
from hfystore.store import manifest as manifests
from hfystore.store.folder import Folder
from hfystore.store.manifest import SEAL, Manifest
from hfystore.store.place import DATA_NAME, Place, new_data_name
from hfystore.store.table import Table

if TYPE_CHECKING:
    from hfystore.store.bucket import Bucket

_DRAFT, _LOCK = "draft", "draft.lock"
_TOP_LEVEL_DATA = (
    *("passages.lance", "projection.safetensors", "tuning.safetensors"),
    *("index", "index-of-vectors", "collections", "sources.json"),
)
_ABANDONED = timedelta(days=1)  # a draft in a bucket that nobody has added to for so long
_PATIENCE = 6 * 3600  # seconds of waiting for a gap between other writers' commits


class Swap(ABC):
    draft: Place

    @abstractmethod
    def emptied(self) -> Place:
        """The draft's place, without what an earlier run left there."""

    @abstractmethod
    def finish(self, manifest: Manifest, catch_up: Callable[[], None]) -> None:
        """Swap, with no write between `catch_up` and the swap."""


@contextmanager
def swapping(table: Table) -> Iterator[Swap]:
    if isinstance(place := table.place, Folder):
        with _drafting(place) as ours:
            if not ours:
                raise StoreError(f"{place} is being re-encoded already")
            yield _FolderSwap(table, place)
    else:
        with (bucket := cast("Bucket", place)).new_data() as (name, draft):
            yield _BucketSwap(table, bucket, name, draft)


@contextmanager
def copying(source: Place, target: Place) -> Iterator[Place]:
    """A draft of the target. The source notes where it is, to remove it if the copy is killed."""
    with target.drafting() as draft, ExitStack() as stack:
        if isinstance(draft, Folder) and isinstance(source, Folder) and source.is_writable:
            note = source.path / f"copy-{secrets.token_hex(4)}.txt"
            with source.writing():
                stack.callback(disk.remove, note, note.with_suffix(".lock"))
                stack.enter_context(FileLock(note.with_suffix(".lock")))
                note.write_bytes(bytes(draft.path))
        yield draft


def _sweep_copies(folder: Folder) -> None:
    for note in folder.path.glob("copy-????????.txt"):
        with suppress(Timeout):
            FileLock(note.with_suffix(".lock")).acquire(blocking=False).lock.release()
            draft = Path(os.fsdecode(note.read_bytes()))
            # The note may be someone else's, and must not lead to anything but a draft.
            disk.remove(
                *[draft] * draft.match(".*.draft-????????"), note, note.with_suffix(".lock")
            )


def remove_remains(place: Place) -> None:
    """What a swap that was cut short left behind may hold text that has since been deleted."""
    if isinstance(place, Folder):
        with _drafting(place) as ours, place.writing():
            if ours:
                _sweep_folder(place)
            _sweep_copies(place)
    else:
        with place.writing():
            _sweep_bucket(cast("Bucket", place))


class _FolderSwap(Swap):
    draft: Folder

    def __init__(self, table: Table, folder: Folder) -> None:
        self._table, self._folder, self.draft = table, folder, folder / _DRAFT

    def emptied(self) -> Place:
        disk.remove(self.draft.path)
        return self.draft

    def finish(self, manifest: Manifest, catch_up: Callable[[], None]) -> None:
        with self._table.locked():
            catch_up()
            data = self.draft.path.rename(self._folder.path / new_data_name())
            manifests.save(self._folder, manifest | {"data": data.name})
            _sweep_folder(self._folder)


class _BucketSwap(Swap):
    def __init__(self, table: Table, bucket: "Bucket", name: str, draft: Place) -> None:
        self._table, self._bucket, self._name, self.draft = table, bucket, name, draft

    def emptied(self) -> Place:
        return self.draft

    def finish(self, manifest: Manifest, catch_up: Callable[[], None]) -> None:
        """`manifests.confirm` is the writers' side of this."""
        bucket, new = self._bucket, manifests.dump(manifest | {"data": self._name})
        with bucket.writing():
            deadline = time.monotonic() + _PATIENCE
            while time.monotonic() < deadline:
                data, tag = bucket.read_tagged(MANIFEST)
                self._table.check_usable(at_once=True)
                old = json.loads(data) | {SEAL: secrets.token_hex(8)}
                if sealed := bucket.write_if(MANIFEST, manifests.dump(old), tag):
                    catch_up()
                    if bucket.name_data(self._name, new, sealed):
                        with suppress(Reencoded):  # so that this handle follows at once
                            self._table.check_usable(at_once=True)
                        return _sweep_bucket(bucket, retired=old["data"])
        raise StoreError(f"other writers never left {bucket} alone for the swap: pause them")


@contextmanager
def _drafting(folder: Folder) -> Iterator[bool]:
    with folder.writing():  # refuses a folder that cannot be written
        try:
            held = FileLock(folder.path / _LOCK).acquire(blocking=False)
        except Timeout:
            held = None
    with held or nullcontext():
        yield held is not None


def _sweep_folder(folder: Folder) -> None:
    """Remove all data but what the manifest names."""
    data, path = manifests.read(folder)["data"], folder.path
    unused = [one for one in path.iterdir() if _data_of(one.name) not in (None, data)]
    unused += [path / _DRAFT] + [path / data / MANIFEST] * (data != ".")
    with suppress(OSError):  # a reader may be writing an index there; the next sweep gets it
        disk.remove(*unused)


def _sweep_bucket(bucket: "Bucket", retired: str | None = None) -> None:
    """Other data than the `retired` may be the draft of another machine."""
    files: dict[str | None, list] = {}
    for entry in bucket.entries():
        files.setdefault(_data_of(entry.name.partition("/")[0]), []).append(entry)
    for data in files.keys() - {None, manifests.read(bucket)["data"]}:
        is_ours = any("passages.lance/" in entry.name for entry in files[data])
        if data == ".":  # what else is under these names may be anyone's
            is_stale = any(entry.name.startswith("passages.lance/") for entry in files[data])
        else:
            is_stale = is_ours and min(entry.age for entry in files[data]) > _ABANDONED
        if data == retired or is_stale:
            bucket.remove(entry.name for entry in files[data])


def _data_of(name: str) -> str | None:
    """The data that an entry at the top of a store belongs to."""
    return name if DATA_NAME.fullmatch(name) else "." if name in _TOP_LEVEL_DATA else None
