"""Looking at the disk and at the bank, for the plan to compare. Nothing is changed here."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from hfystore import times
from hfystore.documents import readers
from hfystore.documents.checks import digest
from hfystore.documents.folders import Root, list_folder
from hfystore.documents.readers.source import UNNAMED
from hfystore.errors import ReadError
from hfystore.records import Document, Failure, File
from hfystore.store import catalog
from hfystore.store.snapshot import Snapshot
from hfystore.store.sources import Options, Parsed, Source, Sources, upwards
from hfystore.store.table import Table

UNKNOWN = ""  # the stamp of a file that an earlier format holds
_COMPARED = 16  # documents of a file
_SAME_FOLDER = 0.5  # the share of a vanished source's files by which it is known at a new path


class Found(NamedTuple):
    file: Path | File
    name: str | None  # its resolved path, or the name of a `File`
    size: int
    stamp: str  # of its bytes, and the readers' version
    updated: str | None
    is_named: bool  # else it was met in a folder, and is left out if it holds secrets


class Held(NamedTuple):
    """A stored document, without its text."""

    id: str
    hash: str
    source: str | None
    file: str | None
    stamp: str | None
    given: str | None


@dataclass
class Survey:
    sources: Sources  # as they will be
    roots: list[str] = field(default_factory=list)
    found: list[Found] = field(default_factory=list)
    held: dict[str, list[Held]] = field(default_factory=dict)  # by file
    stamps: dict[str, str] = field(default_factory=dict)  # of the held files, where known
    gone: set[str] = field(default_factory=set)  # held files and sources that the disk lacks
    skipped: list[Failure] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)


def survey(table: Table, known: Sources, given: Sequence[Root | File], asked: Options) -> Survey:
    roots = [one for one in given if isinstance(one, Root)]
    result = Survey(deepcopy(known), [root.path for root in roots])
    newcomers = {root.path for root in roots} - known.given.keys()
    vanished = list(filter(is_gone, known.given)) if newcomers else []
    for root in roots:
        before = _linked_before(root, known) or _moved_from(table, known, root, vanished, asked)
        _record(result.sources, root, before, asked)
    files: dict[Path | File, bool] = {
        one: not one.screened for one in given if isinstance(one, File)
    }
    for path in map(Path, result.roots):
        files |= dict.fromkeys(_listed(path, result), False)
    for file, is_named in files.items():
        try:
            result.found.append(_found(file, is_named or str(file) in result.sources.given))
        except ReadError as error:
            label = (file.name or UNNAMED) if isinstance(file, File) else str(file)
            result.failed.append(Failure(label, str(error)))
    _add_held(table, result, vanished)
    return result


def is_gone(path: str) -> bool:
    """A file that cannot be reached, for want of permission say, is not gone; nor is an upload."""
    try:
        os.lstat(path)
    except (OSError, ValueError) as error:
        return (
            isinstance(error, FileNotFoundError | NotADirectoryError) and Path(path).is_absolute()
        )
    return False


def held_where(snapshot: Snapshot, column: str, among: Collection[Any]) -> list[Held]:
    rows = snapshot.rows_where(column, list(among))
    return _held(snapshot, rows[snapshot.parts[rows] == 0])


def held_below(snapshot: Snapshot, paths: Collection[str]) -> list[Held]:
    """The documents of these files, and of all files in these folders."""
    rows, files = [snapshot.rows_where("file", list(paths))], snapshot.chunks("file")
    for path in paths:
        if not os.path.isfile(path):  # noqa: PTH113  it takes any string
            is_below = pc.starts_with(files, path.rstrip(os.sep) + os.sep)
            rows.append(np.flatnonzero(is_below.fill_null(False).to_numpy()))
    return _held(snapshot, np.unique(np.concatenate(rows)))


def _held(snapshot: Snapshot, heads: np.ndarray) -> list[Held]:
    found = (Held(**row) for row in snapshot.take(heads, Held._fields))
    return [one._replace(hash=one.hash[:32]) for one in found]


def _record(sources: Sources, root: Root, before: str | None, asked: Options) -> None:
    source = sources.given.get(root.path, Source(root.named))
    if before is not None and before in sources.given:
        # It comes with the sources that were named inside it.
        for path in [path for path in sources.given if before in upwards(path)]:
            moved, now = sources.given.pop(path), root.path + path.removeprefix(before)
            former = [one for one in (*moved.former, path) if one != now]
            sources.given[now] = Source(now, moved.options, former)
        moved = sources.given[root.path]
        source = replace(moved, options=source.options.over(moved.options))
    named = source.named if root.named == root.path else root.named
    sources.given[root.path] = Source(named, asked.over(source.options), source.former)
    for path, inner in list(sources.given.items()) if asked.metadata is not None else ():
        if path != root.path and inner.options.metadata is not None and root.path in upwards(path):
            merged = asked.metadata and inner.options.metadata | asked.metadata
            sources.given[path] = replace(inner, options=replace(inner.options, metadata=merged))


def _linked_before(root: Root, known: Sources) -> str | None:
    """Where the link through which a root is named led the last time."""
    if root.named == root.path:
        return None
    same_name = (path for path, source in known.given.items() if source.named == root.named)
    return next((path for path in same_name if path != root.path), None)


def _moved_from(
    table: Table, known: Sources, root: Root, vanished: list[str], asked: Options
) -> str | None:
    """The vanished source that a new root is. Other metadata makes it another owner's copy."""
    for path in () if root.path in known.given else vanished:
        if asked.metadata is None or known.given[path].options.metadata in (None, asked.metadata):
            stamps = _stamps(table.read(partial(held_below, paths=[path])), known)
            there = {Path(root.path + file.removeprefix(path)): one for file, one in stamps.items()}
            same = sum(file.is_file() and _stamp_at(file) == one for file, one in there.items())
            if same and same >= _SAME_FOLDER * len(stamps):
                return path
    return None


def _listed(path: Path, result: Survey) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        result.failed.append(Failure(str(path), "not a regular file"))
        return []
    listing = list_folder(path, result.sources.given[str(path)].options)
    result.skipped += listing.skipped
    result.failed += listing.failed
    return listing.files


def _found(file: Path | File, is_named: bool) -> Found:
    source = readers.load(file)
    stamp = digest(hashlib.sha256(source.data).hexdigest(), readers.VERSION)
    updated = None
    if isinstance(file, Path):
        with suppress(OSError, OverflowError):
            updated = times.spell_time(file.stat().st_mtime_ns // 1000)
    return Found(file, source.name, len(source.data), stamp, updated, is_named)


def _stamp_at(file: Path) -> str | None:
    with suppress(ReadError):
        return _found(file, True).stamp
    return None


def _stamps(held: Iterable[Held], sources: Sources) -> dict[str, str]:
    return {
        one.file: sources.parsed[one.file].stamp
        if one.file in sources.parsed
        else one.stamp or UNKNOWN
        for one in held
        if one.file
    }


def _add_held(table: Table, result: Survey, vanished: list[str]) -> None:
    """What the roots hold, and what may have moved to them from elsewhere."""
    sources, names = result.sources, {one.name for one in result.found if one.name}
    inside = [one for path, one in sources.given.items() if {*upwards(path)} & {*result.roots}]
    paths = [*result.roots, *(path for source in inside for path in source.former)]
    uploads = [one.name for one in result.found if isinstance(one.file, File) and one.name]
    held = table.read(lambda seen: [*held_below(seen, paths), *held_where(seen, "file", uploads)])
    stamps = _stamps(held, sources)
    arriving = [one for one in result.found if isinstance(one.file, Path)]
    arriving = [one for one in arriving if stamps.get(str(one.name)) != one.stamp]
    if wanted := {one.stamp for one in arriving}:
        alike = [file for file, parsed in sources.parsed.items() if parsed.stamp in wanted]
        held += table.read(lambda seen: held_where(seen, "stamp", {*wanted, UNKNOWN}))
        held += table.read(lambda seen: held_where(seen, "file", alike))
    by_file = defaultdict(list)
    for one in dict.fromkeys(held):
        by_file[str(one.file)].append(one)
    result.held, result.stamps = dict(by_file), _stamps(held, sources)
    result.gone = {*filter(is_gone, by_file.keys() - names), *vanished}
    _recognise_unstamped(table, result, arriving)


def _recognise_unstamped(table: Table, result: Survey, arriving: list[Found]) -> None:
    """An earlier format kept no stamp and no id prefix. A namesake's texts and ids show them."""
    unstamped = defaultdict(list)
    for file in (file for file, stamp in result.stamps.items() if stamp == UNKNOWN):
        unstamped[PurePath(file).name].append(file)
    for found in arriving:
        for file in unstamped.get(PurePath(str(found.name)).name, ()):
            ids = [one.id for one in result.held[file][:_COMPARED]]
            if file in result.gone or (file == found.name and ids != [file]):
                held = table.read(partial(catalog.get_documents, ids=ids))
                if pair := _first_in_common(found, held):
                    result.stamps[file], (stored, own) = found.stamp, pair
                    if stored != own and stored.endswith(own) and not stored.startswith(file):
                        prefix = stored.removesuffix(own)
                        result.sources.parsed[file] = Parsed(found.stamp, "", prefix, 0)


def _first_in_common(found: Found, held: list[Document]) -> tuple[str, str] | None:
    """The id of a text in the bank, and its id in the file."""
    id_of = {one.text: str(one.id) for one in held}
    with suppress(ReadError):
        for item in readers.read(readers.load(found.file)):
            if isinstance(item, Document) and item.text in id_of:
                return id_of[item.text], str(item.id)
    return None
