"""An index in a bucket, mapped from a cache on this machine.

Any index is right for any version of the table, so builders need not agree: the last listing wins.
"""

import json
import time
from collections.abc import Collection, Container
from contextlib import suppress
from pathlib import Path
from typing import Any

from hfystore.errors import StoreError, first_line, writing_to
from hfystore.store.bucket import Bucket
from hfystore.store.disk import replacing
from hfystore.store.indexing.shelf import LISTING, ArrayFile, Shelf
from hfystore.store.upkeep import SHARED_GRACE


class RemoteShelf(Shelf):
    def __init__(self, bucket: Bucket, cache: Path | None) -> None:
        super().__init__(cache or Path())
        self._bucket = bucket
        self._seen: bytes | None = None
        self._unshared: Any = None  # our own listing, if the bucket did not take it
        if cache is not None:
            with suppress(OSError):
                cache.mkdir(0o700, parents=True, exist_ok=True)
        if cache is None or not self._is_writable():
            self._folder = self._private_folder()

    def listing(self) -> Any:
        try:
            if (found := self._bucket.read(LISTING)) != self._seen:
                self._seen, self._unshared = found, None
                with self.locked(wait=False) as ours:
                    if ours:
                        self._prune(found.decode())
        except FileNotFoundError:
            if self._unshared is None:
                raise
        except OSError as error:
            raise StoreError(f"cannot fetch {self._bucket}: {first_line(error)}") from error
        return self._unshared or json.loads(found)

    def read(self, name: str) -> ArrayFile:
        with suppress(FileNotFoundError, ValueError):
            return super().read(name)
        try:
            with replacing(self._folder / Path(name).name) as file:
                self._bucket.download(Path(name).name, file)
        except FileNotFoundError:
            raise
        except OSError as error:  # not damage, for which the whole index would be built again
            raise StoreError(f"cannot fetch {self._bucket}: {first_line(error)}") from error
        return super().read(name)

    def publish(self, listing: Any, names: Collection[str]) -> None:
        self._prune(names)
        self._unshared = listing  # a replica that may only read still keeps what it built
        with writing_to(self._bucket), suppress(PermissionError):
            there = {entry.name: entry for entry in self._bucket.entries()}
            for name in set(filter(None, names)) - there.keys():
                self._bucket.upload(name, self._folder / name)
            self._bucket.write(LISTING, json.dumps(listing).encode())
            unused = there.keys() - {*names, LISTING}  # the young may be another builder's
            self._bucket.remove(name for name in unused if there[name].age > SHARED_GRACE)

    def _prune(self, names: Container[str]) -> None:
        super()._prune(names)
        for download in self._folder.glob(".*.*.*"):  # of a process that was killed
            with suppress(FileNotFoundError):
                if time.time() - download.stat().st_mtime > SHARED_GRACE.total_seconds():
                    download.unlink()
