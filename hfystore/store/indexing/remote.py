"""An index in a bucket, mapped from a cache on this machine.

Any index is right for any version of the table, so builders need not agree: the last listing wins.
"""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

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
        except OSError:
            if self._unshared is None:
                raise
        return self._unshared or json.loads(found)

    def read(self, name: str) -> ArrayFile:
        with suppress(FileNotFoundError, ValueError):
            return super().read(name)
        with replacing(self._folder / Path(name).name) as file:
            self._bucket.download(Path(name).name, file)
        return super().read(name)

    def publish(self, listing: Any, names: Collection[str]) -> None:
        self._prune(names)
        try:
            there = {entry.name: entry for entry in self._bucket.entries()}
            for name in set(filter(None, names)) - there.keys():
                self._bucket.upload(name, self._folder / name)
            self._bucket.write(LISTING, json.dumps(listing).encode())
            unused = there.keys() - {*names, LISTING}  # the young may be another builder's
            self._bucket.remove(name for name in unused if there[name].age > SHARED_GRACE)
        except OSError:  # a replica that may only read still keeps what it built
            self._unshared = listing
