"""Listing a bank's sources, and dropping one with its documents."""

from collections import Counter, defaultdict
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path

import pyarrow.compute as pc

from hfystore.errors import InputError
from hfystore.records import SourceInfo
from hfystore.store import sources as stored_sources
from hfystore.store.snapshot import Snapshot
from hfystore.store.sources import upwards
from hfystore.store.token_store import TokenStore
from hfystore.writing.survey import held_below, is_gone


def list_sources(store: TokenStore) -> list[SourceInfo]:
    """A file below none of those that were named, such as an upload, is a source of its own."""
    sources = stored_sources.load(store)
    files: dict[str, Counter[str]] = defaultdict(
        Counter, {path: Counter() for path in sources.given}
    )
    for one in store.table.read(lambda seen: pc.value_counts(seen.column("file").drop_null())):
        file = one["values"].as_py()
        files[sources.owner(file) or file][file] = one["counts"].as_py()
    options = {path: asdict(source.options) for path, source in sources.given.items()}
    return [
        SourceInfo(
            path,
            files=len(files[path]),
            documents=files[path].total(),
            options={name: one for name, one in options.get(path, {}).items() if one is not None},
            is_gone=path in options and is_gone(path),
        )
        for path in sorted(files)
    ]


def drop_source(store: TokenStore, name: str) -> int:
    """Any folder or file that an ingest has met, with the sources inside it."""
    if not name.strip():
        raise InputError("name the source to drop")
    before = stored_sources.load(store)
    absolute = str(Path(name).absolute())
    linked = [path for path, source in before.given.items() if source.named == absolute]
    for path in dict.fromkeys([name, *linked, str(Path(name).resolve())]):
        inside = [one for one in before.given if path in upwards(one)]
        former = (one for source in inside for one in before.given[source].former)
        paths = [path, *(one for one in former if one not in before.given)]

        def choose(snapshot: Snapshot, paths: list[str] = paths) -> list[str]:
            return [one.id for one in held_below(snapshot, paths)]

        if (count := store.table.delete(choose)) or inside:
            after = deepcopy(before)
            for known in (after.given, after.parsed):
                for gone in [one for one in known if {*upwards(one)} & {*paths}]:
                    del known[gone]
            stored_sources.save(store, before, after)
            return count
    raise InputError(f"there is no source {name!r}")
