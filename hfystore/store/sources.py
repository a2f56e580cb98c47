"""What a bank, or one collection, remembers of the folders and files that it was given."""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

from hfystore.errors import Damaged, StoreError, first_line
from hfystore.store import manifest as manifests
from hfystore.store.token_store import TokenStore

FILE = "sources.json"


@dataclass(frozen=True)
class Options:
    """How a source is read. None leaves an option to a source above it, or else to its default."""

    metadata: dict[str, Any] | None = None
    id_prefix: str | None = None
    hidden: bool | None = None
    ignored: bool | None = None
    include: list[str] | None = None
    exclude: list[str] | None = None

    def over(self, earlier: Self) -> Self:
        own = {one.name: getattr(self, one.name) for one in fields(self)}
        return replace(earlier, **{name: one for name, one in own.items() if one is not None})


@dataclass(frozen=True)
class Source:
    named: str  # the path as it was given, made absolute; it may pass through a link
    options: Options = field(default_factory=Options)
    former: list[str] = field(default_factory=list)  # its earlier paths, while documents lie there


@dataclass(frozen=True)
class Parsed:
    """A file of records, as it was last read to its end."""

    stamp: str  # of its bytes
    state: str  # a hash of its options and of the documents that it left; empty after a failure
    id_prefix: str
    bad_records: int


@dataclass
class Sources:
    given: dict[str, Source] = field(default_factory=dict)  # by resolved path
    parsed: dict[str, Parsed] = field(default_factory=dict)  # by file

    def owner(self, file: str) -> str | None:
        """The nearest source that holds a file, or held it before it moved."""
        return next((path for path in upwards(self.path_now(file)) if path in self.given), None)

    def path_now(self, file: str) -> str:
        """Where a file would lie, now that its source has moved."""
        for path in upwards(file):
            if path in self.given:
                break
            if path in self._now_at:
                return self._now_at[path] + file.removeprefix(path)
        return file

    @cached_property
    def _now_at(self) -> dict[str, str]:
        return {path: now for now, source in self.given.items() for path in source.former}

    def options(self, path: str) -> Options:
        """For a path on the disk: each option, and each key of metadata, from the nearest."""
        options = Options()
        for above in filter(self.given.__contains__, upwards(path)):
            outer = self.given[above].options
            if outer.metadata and options.metadata is not None:
                options = replace(options, metadata=outer.metadata | options.metadata)
            options = options.over(outer)
        return options


def upwards(path: str) -> Iterator[str]:
    """A path, then each folder above it."""
    yield path
    while (above := os.path.dirname(path)) != path:  # noqa: PTH120  Path is ten times slower
        yield (path := above)


def load(store: TokenStore) -> Sources:
    try:
        return _parse(store, store.folder.read(FILE))
    except FileNotFoundError:
        store.table.check_usable(at_once=True)
        return Sources()
    except OSError as error:
        raise StoreError(f"cannot read {store.folder}/{FILE}: {first_line(error)}") from error


def save(store: TokenStore, before: Sources, after: Sources) -> None:
    """Only what differs between the two, so that another ingest's changes stay."""

    def merge(stored: Sources) -> None:
        for name in ("given", "parsed"):
            old, new, kept = (getattr(one, name) for one in (before, after, stored))
            kept.update({key: value for key, value in new.items() if old.get(key) != value})
            for key in old.keys() - new.keys():
                kept.pop(key, None)

    if before != after:
        _rewrite(store, merge)


def _rewrite(store: TokenStore, change: Callable[[Sources], None]) -> None:
    def changed(stored: bytes | None) -> bytes:
        change(sources := Sources() if stored is None else _parse(store, stored))
        return json.dumps(asdict(sources)).encode()

    with store.table.locked():
        store.folder.rewrite(FILE, changed)
        manifests.confirm(store.place, store.manifest)


def _parse(store: TokenStore, stored: bytes) -> Sources:
    try:
        found = json.loads(stored)
        given = {
            path: Source(**one | {"options": Options(**one["options"])})
            for path, one in found["given"].items()
        }
        return Sources(given, {file: Parsed(**one) for file, one in found["parsed"].items()})
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Damaged(
            f"{store.folder}/{FILE} is damaged: remove it, and ingest each source with its options"
        ) from error
