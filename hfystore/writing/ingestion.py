"""Bringing a bank up to date with files: what to read, what to write and what to remove."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from hfystore.documents.checks import fingerprint
from hfystore.documents.folders import Listing
from hfystore.documents.readers.source import UNNAMED, Item, Skip
from hfystore.edition import Edition
from hfystore.errors import InputError
from hfystore.records import Document, Failure, File, IngestReport
from hfystore.store import catalog
from hfystore.values import check_metadata, check_text
from hfystore.writing.crew import Crew
from hfystore.writing.reading import Job, Opened, read_job


class Ingest:
    """One run over a listing of files.

    A stored hash is the document's fingerprint. For a whole file, a colon and a hash of its bytes
    follow, so an unchanged file need not be parsed. For a record, a colon and any metadata that the
    ingest gave it follow, so that a later one which is given none can keep that.
    """

    def __init__(self, edition: Edition, crew: Crew, metadata: Any, id_prefix: str) -> None:
        self._table, self._writer = edition.store.table, crew
        self._metadata = None if metadata is None else check_metadata(metadata)
        self._id_prefix = check_text("id_prefix", id_prefix)
        self._report = IngestReport()
        self._hashes: dict[str, str] = {}
        self._sources: dict[str, str | None] = {}
        self._held: dict[str | None, list[str]] = defaultdict(list)  # each source's ids
        self._given: dict[str | None, str] = {}  # by source: JSON of the metadata that it keeps
        for id_, source, stored, about in catalog.heads(
            self._table, "id", "source", "hash", "metadata"
        ):
            if id_ == source or ":{" in stored:
                self._given[source] = about if id_ == source else stored.partition(":")[2]
            self._hashes[id_], self._sources[id_] = stored, source
            self._held[source].append(id_)
        self._leaving: dict[str, None] = {}  # deleted at the end, unless another file takes the id
        self._stamps: dict[str, str] = {}  # of files that had to be parsed to be found unchanged
        self._contested: list[tuple[Document, str, float, str]] = []

    def run(self, listing: Listing, sync: bool) -> IngestReport:
        report = self._report
        report.skipped, report.failed = list(listing.skipped), list(listing.failed)
        if sync:
            report.skipped = [
                Failure(name, f"{why}, but still in the bank" if name in self._held else why)
                for name, why in report.skipped
            ]
            self._leaving = dict.fromkeys(self._vanished(listing.roots))
        with self._writer as writer:
            jobs = list(map(self._job, listing.files))
            writer.progress.total_bytes = sum(job.size for job in jobs)
            for job, reading in zip(jobs, writer.read(jobs), strict=True):
                writer.advance(job.size - self._take(job, reading))
            for claim in self._contested:  # by now we know which ids their holders gave up
                self._claim(*claim)
            writer.finish()
        if refused := writer.refused:
            report.failed += [
                Failure(self._sources[id_] or UNNAMED, why) for id_, why in refused.items()
            ]
            report.added = [id_ for id_ in report.added if id_ not in refused]
            report.updated = [id_ for id_ in report.updated if id_ not in refused]
        if self._stamps:
            self._table.restamp(self._stamps)
        # In a file with a failure, a record that seems gone may be the one that failed.
        spared = {source for source, _ in report.failed}
        report.removed = [id_ for id_ in self._leaving if self._sources[id_] not in spared]
        if report.removed:
            catalog.delete_documents(self._table, report.removed, None)
        return report

    def _vanished(self, roots: list[Path]) -> Iterable[str]:
        for source, ids in self._held.items():
            if source and any(map(Path(source).is_relative_to, roots)) and _is_gone(source):
                yield from ids

    def _job(self, file: Path | File) -> Job:
        job = Job.of(file, self._id_prefix, self._metadata)
        if self._sources.get(job.label) != job.label:
            return job
        return replace(job, stamp=self._hashes[job.label].partition(":")[2])

    def _take(self, job: Job, reading: Iterator[Any]) -> float:
        """Returns the bytes of the file that its documents stand for."""
        if not isinstance(opened := next(reading), Opened):
            self._report.failed.append(opened)
        elif opened.stamp == job.stamp:
            self._report.unchanged.append(job.label)
        else:
            return self._read(job, opened, reading)
        return 0

    def _read(self, job: Job, source: Opened, items: Iterable[Item]) -> float:
        name, report, left = job.label, self._report, float(job.size)
        seen: dict[str, str] = {}  # each id's fingerprint
        kept = json.loads(self._given.get(source.name, "{}") if source.name else "{}")
        given = kept if self._metadata is None else self._metadata
        before = len(report.skipped), len(report.failed)
        for item in items:
            if not isinstance(item, Document):
                (report.skipped if isinstance(item, Skip) else report.failed).append(item)
                continue
            document, id_ = replace(item, metadata=item.metadata | given), str(item.id)
            if id_ in seen:
                if seen[id_] != fingerprint(document):
                    report.failed.append(
                        Failure(name, f"two different records have the id {id_!r}")
                    )
                continue
            seen[id_], is_whole = fingerprint(document), id_ == source.name == document.source
            share = left if is_whole else min(left, len(document.text))
            suffix = f":{source.stamp if is_whole else json.dumps(given)}" * bool(is_whole or given)
            claim = document, seen[id_] + suffix, share, name
            left -= share
            if id_ not in self._sources or self._sources[id_] == document.source:
                self._claim(*claim)
            else:
                self._contested.append(claim)
        if not seen and before == (len(report.skipped), len(report.failed)):
            report.skipped.append(Failure(name, "no text"))
        if source.name and before[1] == len(report.failed):
            self._leaving |= {id_: None for id_ in self._held[source.name] if id_ not in seen}
        return job.size - left

    def _claim(self, document: Document, stored: str, size: float, file: str) -> None:
        id_, report = str(document.id), self._report
        holder = self._sources.get(id_, document.source)
        is_same = self._hashes.get(id_, "").partition(":")[0] == stored.partition(":")[0]
        # An export, or input without a name, owns no id: it may add documents but not change any.
        is_held = holder != document.source or (
            holder != file and id_ in self._sources and not is_same
        )
        try:
            if is_held and id_ not in self._leaving:
                raise InputError(
                    f"the id {id_!r} of {file} is held by {holder or 'a document from add()'}; "
                    "give one of them other ids with --id-prefix"
                )
            if is_same:
                report.unchanged.append(id_)
                if ":" in stored and stored != self._hashes[id_]:
                    self._stamps[id_] = stored
                self._writer.advance(size)
            else:
                self._writer.put(document, size, stored)
                (report.updated if id_ in self._hashes else report.added).append(id_)
        except InputError as error:
            report.failed.append(Failure(file, str(error)))
            self._writer.advance(size)
        else:
            self._sources[id_], self._hashes[id_] = document.source, stored
            self._leaving.pop(id_, None)


def report_if_unreadable(listing: Listing) -> IngestReport | None:
    """The report of an ingest that would only fail, so that no bank need be made for it."""
    report = IngestReport(skipped=list(listing.skipped), failed=list(listing.failed))
    for file in listing.files:
        for item in read_job(Job.of(file)):
            if isinstance(item, Document):
                return None
            if isinstance(item, Failure):
                (report.skipped if isinstance(item, Skip) else report.failed).append(item)
    return report if report.failed else None


def _is_gone(source: str) -> bool:
    """A file that cannot be reached, for want of permission say, is not gone."""
    try:
        os.lstat(source)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
