"""Carrying out a plan, document by document: what each read file adds, changes and leaves."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from hfystore import times
from hfystore.documents.checks import digest, fingerprint
from hfystore.documents.readers.source import UNNAMED, BadRecord, Exported, Item, Skip
from hfystore.edition import Edition
from hfystore.errors import InputError
from hfystore.records import Document, Failure, IngestReport, Move
from hfystore.store import catalog
from hfystore.store.arrow import Row
from hfystore.store.catalog import Entry
from hfystore.store.sources import Parsed
from hfystore.times import parse_time
from hfystore.writing.crew import Crew
from hfystore.writing.plan import Plan, Step, state_of
from hfystore.writing.restoring import Restorer
from hfystore.writing.survey import Held, Survey, held_where

_BATCH = 4096  # records that are looked up at a time


@dataclass
class _Reading:
    """One file, while it is read."""

    step: Step
    name: str
    earlier: dict[str, Held]  # by id: what it, or its former self, held
    bytes_left: float
    kept: dict[str, str] = field(default_factory=dict)  # the hash of each document that it has
    seen: dict[str, str] = field(default_factory=dict)  # the same, by the id that the file gives
    metadata: dict[str, dict] = field(default_factory=dict)  # as stored, where it was needed
    bad_records: int = 0
    is_broken: bool = False  # it could not be read to its end
    has_new_unnamed: bool = False  # a record without an id, which may be an edit of any other


class Changes:
    def __init__(
        self, edition: Edition, crew: Crew, seen: Survey, plan: Plan, sync: bool, dry_run: bool
    ) -> None:
        self._table, self._crew, self._seen = edition.store.table, crew, seen
        self._sync, self._dry_run, self._report = sync, dry_run, IngestReport()
        self._restorer = Restorer(edition, crew, self._report, dry_run)
        self._report.unchanged += [one.id for file in plan.unchanged for one in seen.held[file]]
        self._holders = {one.id: one for held in seen.held.values() for one in held}
        # Deleted at the end, unless another file takes the id.
        self._leaving = dict.fromkeys(one.id for file in plan.leaving for one in seen.held[file])
        self._contested: list[tuple[_Reading, Document]] = []
        self._readings: list[_Reading] = []
        self._restamped: list[Row] = []
        self.parsed: dict[str, Parsed] = {}
        self.exports: set[str] = set()
        self._look_up([step.found.name for step in plan.steps if step.found.name])

    def take(self, step: Step, items: Iterable[Item]) -> None:
        name, size = step.found.name or UNNAMED, step.found.size
        files = step.found.name or "", step.former or ""
        earlier = {one.id: one for file in files for one in self._seen.held.get(file, ())}
        reading, is_empty = _Reading(step, name, earlier, size), True
        for batch in _batches(items):
            is_empty = False
            self._look_up(
                [str(one.id) for one in batch if isinstance(one, Document) and one.id != name]
            )
            for item in batch:
                self._take_item(reading, item)
        self._restorer.flush()
        self._crew.advance(reading.bytes_left)
        reading.bytes_left = 0
        if is_empty:
            self._report.skipped.append(Failure(name, "no text"))
        if not self._spares_the_unseen(reading):
            self._leaving |= dict.fromkeys(reading.earlier)
        reading.metadata.clear()
        self._readings.append(reading)

    def finish(self) -> IngestReport:
        """The report's `removed` are still to be deleted."""
        for reading, document in self._contested:  # by now it is known which ids were given up
            if not self._may_take(reading, document):
                document = replace(document, id=f"{reading.name}#{document.id}")
            self._store(reading, document)
        self._crew.finish()
        report, refused = self._report, self._crew.refused
        report.failed += [Failure(id_, why) for id_, why in refused.items()]
        report.added = [id_ for id_ in report.added if id_ not in refused]
        report.updated = [id_ for id_ in report.updated if id_ not in refused]
        report.removed = list(self._leaving)
        if self._restamped and not self._dry_run:
            self._table.restamp(self._restamped)
        for reading in self._readings:
            self._note_parsed(reading)
        return report

    def _take_item(self, reading: _Reading, item: Item) -> None:
        step = reading.step
        if isinstance(item, Skip):
            self._report.skipped.append(item)
        elif isinstance(item, Failure):
            self._fail(reading, item)
        elif isinstance(item, Exported):
            self.exports.add(reading.name)
            self._restorer.put(item, json.loads(step.given), reading.name)
        elif step.found.name is None:
            self._restorer.put(
                Exported(_owned(item, step.given)), json.loads(step.given), reading.name
            )
        else:
            self._take_document(
                reading, replace(item, metadata=item.metadata | json.loads(step.given))
            )

    def _take_document(self, reading: _Reading, document: Document) -> None:
        id_, own = str(document.id), fingerprint(document)
        if id_ in reading.seen:
            if reading.seen[id_] != own:
                self._fail(
                    reading, BadRecord(reading.name, f"two different records have the id {id_!r}")
                )
            return
        reading.seen[id_] = own
        qualified = replace(document, id=f"{reading.name}#{id_}")
        if self._earlier(reading, str(qualified.id)):  # a record keeps the id that it once got
            self._store(reading, qualified)
        elif self._may_take(reading, document):
            self._store(reading, document)
        else:
            self._contested.append((reading, document))

    def _may_take(self, reading: _Reading, document: Document) -> bool:
        holder = self._holders.get(id_ := str(document.id))
        if holder is None or id_ in self._leaving or holder.file == reading.name:
            return True
        is_moved = holder.file is not None and holder.file == reading.step.former
        is_renamed = holder.file in self._seen.gone and _is_as_held(document, holder)
        return is_moved or is_renamed or (holder.file is None and holder.source == reading.name)

    def _earlier(self, reading: _Reading, id_: str) -> Held | None:
        """The stored document that is this one, under the id that it had before any move."""
        former = reading.step.former
        was = (
            former + id_.removeprefix(reading.name)
            if former and id_.startswith(reading.name)
            else id_
        )
        return reading.earlier.get(was) or reading.earlier.get(id_)

    def _store(self, reading: _Reading, document: Document) -> None:
        step, id_ = reading.step, str(document.id)
        old, is_whole = self._earlier(reading, id_) or self._holders.get(id_), id_ == reading.name
        document = replace(document, updated=step.found.updated or times.spell_time(times.now()))
        stamp, moved_from = step.found.stamp if is_whole else None, old and old.id != id_ and old.id
        entry = Entry(
            document, fingerprint(document), reading.name, stamp, step.given, moved_from or None
        )
        size = reading.bytes_left if is_whole else min(reading.bytes_left, len(document.text))
        reading.bytes_left -= size
        reading.has_new_unnamed |= old is None and id_.startswith(f"{reading.name}#")
        try:
            if old and not moved_from and old.hash == entry.hash:
                self._keep(entry, old)
                self._crew.advance(size)
            else:
                self._write(self._with_own_metadata(reading, entry, old), old, size)
        except InputError as error:  # its earlier version stays
            self._fail(reading, Failure(reading.name, str(error)))
            return
        reading.kept[id_] = entry.hash
        self._holders[id_] = Held(id_, entry.hash, document.source, entry.file, stamp, entry.given)
        for taken in (id_, entry.replaces or id_):
            reading.earlier.pop(taken, None)
            self._leaving.pop(taken, None)

    def _keep(self, entry: Entry, old: Held) -> None:
        self._report.unchanged.append(old.id)
        if (old.file, old.stamp, old.given) != (entry.file, entry.stamp, entry.given):
            cells = {"id": old.id, "part": 0, "hash": entry.hash, "file": entry.file}
            cells |= {"stamp": entry.stamp, "given": entry.given}
            self._restamped.append(cells | {"updated": parse_time(entry.document.updated)})

    def _write(self, entry: Entry, old: Held | None, size: float) -> None:
        id_ = str(entry.document.id)
        if not self._dry_run:
            self._crew.put(entry, size)
        if entry.replaces:
            self._report.moved.append(Move(entry.replaces, id_))
        else:
            (self._report.updated if old else self._report.added).append(id_)

    def _with_own_metadata(self, reading: _Reading, entry: Entry, old: Held | None) -> Entry:
        """What `update` gave stays with a whole file, and with a record that has only moved."""
        if (
            not old
            or old.given != entry.given
            or not (entry.stamp or _is_as_held(entry.document, old))
        ):
            return entry
        if old.id not in reading.metadata:
            ids = [old.id, *(id_ for id_ in reading.earlier if id_ not in reading.metadata)]
            reading.metadata |= self._table.read(partial(catalog.get_metadata, ids=ids))
        metadata = reading.metadata.get(old.id, entry.document.metadata)
        return replace(entry, document=replace(entry.document, metadata=metadata))

    def _fail(self, reading: _Reading, failure: Failure) -> None:
        self._report.failed.append(failure)
        reading.bad_records += isinstance(failure, BadRecord)
        reading.is_broken |= not isinstance(failure, BadRecord)

    def _spares_the_unseen(self, reading: _Reading) -> bool:
        """A record that seems gone may be one that has just turned bad. A sync takes it as gone."""
        if reading.is_broken or (reading.bad_records and not reading.seen):
            return True
        has_turned_bad = reading.bad_records > self._bad_before(reading)
        return has_turned_bad and not (self._sync or reading.has_new_unnamed)

    def _bad_before(self, reading: _Reading) -> int:
        parsed = self._seen.sources.parsed.get(reading.step.former or reading.name)
        return parsed.bad_records if parsed else 0

    def _note_parsed(self, reading: _Reading) -> None:
        step, is_spared = reading.step, reading.earlier and self._spares_the_unseen(reading)
        if step.found.name and {*reading.kept, *(reading.earlier if is_spared else ())} - {
            reading.name
        }:
            is_clean = not (reading.bad_records or reading.is_broken)
            state = state_of(step, reading.kept.items()) if is_clean else ""
            bad = self._bad_before(reading) if is_spared else reading.bad_records
            self.parsed[reading.name] = Parsed(step.found.stamp, state, step.id_prefix, bad)

    def _look_up(self, ids: list[str]) -> None:
        if unknown := [id_ for id_ in ids if id_ not in self._holders]:
            found = self._table.read(partial(held_where, column="id", among=unknown))
            self._holders |= {one.id: one for one in found}


def _owned(unnamed: Document, given: str) -> Document:
    """An id that is only a hash of the text must tell two owners' texts apart."""
    id_ = str(unnamed.id)
    is_hash = id_.startswith("#") or id_ == digest(unnamed.title, unnamed.text)[:16]
    return (
        replace(unnamed, id=f"{id_}-{digest(given)[:8]}") if is_hash and given != "{}" else unnamed
    )


def _is_as_held(document: Document, held: Held) -> bool:
    """Whether only its file differs."""
    return fingerprint(replace(document, source=held.source)) == held.hash


def _batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    rest = iter(items)
    while batch := list(islice(rest, _BATCH)):
        yield batch
