"""Looking at the disk and at the bank, for the plan to compare. Nothing is changed here."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from hfystore import times
from hfystore.documents import readers
from hfystore.documents.checks import digest
from hfystore.documents.folders import Root, list_folder
from hfystore.documents.readers.source import label_of
from hfystore.errors import ReadError
from hfystore.records import Document, Failure, File
from hfystore.store import catalog
from hfystore.store.snapshot import Snapshot
from hfystore.store.sources import Options, Parsed, Sources, upwards
from hfystore.store.table import Table
from hfystore.writing.moves import Vanished, record

UNKNOWN = ""  # the stamp of a file that an earlier format holds
_COMPARED = 16  # documents of a file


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
    roots: set[str] = field(default_factory=set)
    found: list[Found] = field(default_factory=list)
    held: dict[str, list[Held]] = field(default_factory=dict)  # by file
    stamps: dict[str, str] = field(default_factory=dict)  # of the held files, where known
    gone: set[str] = field(default_factory=set)  # held files and sources that the disk lacks
    skipped: list[Failure] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)


def survey(table: Table, known: Sources, given: Sequence[Root | File], asked: Options) -> Survey:
    roots, sources = [one for one in given if isinstance(one, Root)], deepcopy(known)
    vanished = _vanished(table, known, {root.path for root in roots})
    linked = {one.named: path for path, one in known.given.items()}
    for root in roots:
        was_linked = root.named != root.path and root.named in linked
        moved = () if root.path in known.given else vanished.now_at(root.path)
        record(sources, root, asked, chain([linked[root.named]] if was_linked else (), moved))
    result = _look(sources, given)
    if _record_renamed(result, vanished):  # their options decide what is listed
        result = _look(sources, given)
    _add_held(table, result)
    return result


def _vanished(table: Table, known: Sources, roots: set[str]) -> Vanished:
    """To a new root any source may have moved; within an old one, only those inside it."""
    has_newcomer = bool(roots - known.given.keys())
    lost = filter(is_gone, (one for one in known.given if has_newcomer or roots & {*upwards(one)}))
    stamps = {one: _stamps(table.read(partial(held_below, paths=[one])), known) for one in lost}
    return Vanished(stamps, _stamp_at)


def _record_renamed(result: Survey, vanished: Vanished) -> bool:
    """Follow the sources that have moved within a root. False if there are none."""
    sources, has_found = result.sources, False
    on_disk = {str(one.name): one.stamp for one in result.found if isinstance(one.file, Path)}
    for path in sorted(vanished.places_among(on_disk) - sources.given.keys()):
        earlier = (one for one in vanished.now_at(path) if one in sources.given)
        if inside := [one for one in earlier if result.roots & {*upwards(one)}]:
            record(sources, Root(path, path), Options(), inside)
            has_found = True
    return has_found


def _look(sources: Sources, given: Sequence[Root | File]) -> Survey:
    result = Survey(sources, {one.path for one in given if isinstance(one, Root)})
    files: dict[Path | File, None] = {}
    for one in given:
        files |= dict.fromkeys([one] if isinstance(one, File) else _listed(Path(one.path), result))
    for file in files:
        is_named = not file.screened if isinstance(file, File) else str(file) in sources.given
        try:
            result.found.append(_found(file, is_named))
        except ReadError as error:
            result.failed.append(Failure(label_of(file), str(error)))
    result.skipped = [one for one in dict.fromkeys(result.skipped) if Path(one.source) not in files]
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


def _listed(path: Path, result: Survey) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        result.failed.append(Failure(str(path), "not a regular file"))
        return []
    listing = list_folder(path, result.sources.given[str(path)].options, result.sources.given)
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


def _add_held(table: Table, result: Survey) -> None:
    """What the roots hold, and what may have moved to them from elsewhere."""
    sources, names = result.sources, {one.name for one in result.found if one.name}
    inside = [one for path, one in sources.given.items() if result.roots & {*upwards(path)}]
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
    result.gone = set(filter(is_gone, by_file.keys() - names))
    result.gone |= set(filter(_is_away, {sources.owner(file) or file for file in result.gone}))
    _recognise_unstamped(table, result, arriving)


def _is_away(source: str) -> bool:
    """Gone; or empty, as the folder is at which a disk was mounted."""
    with suppress(OSError):
        return all(one.name.startswith(".") for one in Path(source).iterdir())
    return is_gone(source)


def _recognise_unstamped(table: Table, result: Survey, arriving: list[Found]) -> None:
    """An earlier format kept no stamp and no id prefix. A namesake's texts and ids show them."""
    unstamped = defaultdict(list)
    for file in (file for file, stamp in result.stamps.items() if stamp == UNKNOWN):
        for tail in _tails(file):
            unstamped[tail].append(file)
    for found in arriving if unstamped else ():
        nearest = next(filter(None, map(unstamped.get, _tails(str(found.name)))), [])
        for file in nearest[:4]:
            ids = [one.id for one in result.held[file][:_COMPARED]]
            if file in result.gone or (file == found.name and ids != [file]):
                held = table.read(partial(catalog.get_documents, ids=ids))
                if pair := _first_in_common(found, held):
                    result.stamps[file], (stored, own) = found.stamp, pair
                    if stored != own and stored.endswith(own) and not stored.startswith(file):
                        prefix = stored.removesuffix(own)
                        result.sources.parsed[file] = Parsed(found.stamp, "", prefix, 0)


def _tails(file: str) -> list[tuple[str, ...]]:
    """The ends of a path, the longest first."""
    parts = PurePath(file).parts
    return [parts[n:] for n in range(len(parts))]


def _first_in_common(found: Found, held: list[Document]) -> tuple[str, str] | None:
    """The id of a text in the bank, and its id in the file."""
    id_of = {one.text: str(one.id) for one in held}
    with suppress(ReadError):
        for item in readers.read(readers.load(found.file)):
            if isinstance(item, Document) and item.text in id_of:
                return id_of[item.text], str(item.id)
    return None
