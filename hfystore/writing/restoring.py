"""Documents from an export, or from input without a name. They may add, but replace nothing."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

from hfystore import times
from hfystore.documents.checks import fingerprint
from hfystore.documents.readers.source import Exported
from hfystore.edition import Edition
from hfystore.errors import InputError
from hfystore.records import Failure, IngestReport
from hfystore.store import catalog
from hfystore.store.catalog import Entry, dump_metadata
from hfystore.writing.writer import Writer

_BATCH = 4096


class Restorer:
    def __init__(
        self, edition: Edition, writer: Writer, report: IngestReport, dry_run: bool
    ) -> None:
        self._edition, self._writer, self._report, self._dry_run = edition, writer, report, dry_run
        self._waiting: list[tuple[str | None, Entry, str]] = []  # collection, entry and its file
        self._taken: dict[tuple[str | None, str], str] = {}  # the hash of each id in this run

    def put(self, item: Exported, metadata: dict[str, Any], file: str) -> None:
        updated = item.document.updated or times.spell_time(times.now())
        document = replace(
            item.document, metadata=item.document.metadata | metadata, updated=updated
        )
        given = None if item.given is None else dump_metadata(item.given | metadata)
        entry = Entry(document, fingerprint(document), item.file, None, given)
        self._waiting.append((item.collection, entry, file))
        if len(self._waiting) == _BATCH:
            self.flush()

    def flush(self) -> None:
        groups = defaultdict(list)
        for collection, entry, file in self._waiting:
            groups[collection].append((entry, file))
        self._waiting = []
        own = self._edition.store.collection
        for collection, entries in groups.items():
            if collection in (None, own):
                self._writer.flush()  # what this ingest has read so far counts as held
                self._add(self._edition, self._writer, entries)
            elif own is None:
                with Writer(edition := self._edition.within(collection)) as writer:
                    self._add(edition, writer, entries)
                    writer.finish()
            else:
                reason = f"it holds the collection {collection!r}: ingest it into the bank itself"
                self._report.failed.append(Failure(entries[0][1], reason))

    def _add(self, edition: Edition, writer: Writer, entries: list[tuple[Entry, str]]) -> None:
        ids, collection = [str(entry.document.id) for entry, _ in entries], edition.store.collection
        for held in edition.store.table.read(partial(catalog.get_documents, ids=ids)):
            self._taken.setdefault((collection, str(held.id)), fingerprint(held))
        for id_, (entry, file) in zip(ids, entries, strict=True):
            try:
                if (taken := self._taken.get((collection, id_))) == entry.hash:
                    self._report.unchanged.append(id_)
                elif taken:
                    raise InputError(
                        f"the bank holds another {id_!r}: give --id-prefix to keep both"
                    )
                else:
                    if not self._dry_run:
                        writer.put(entry)
                    self._taken[collection, id_] = entry.hash
                    self._report.added.append(id_)
            except InputError as error:
                self._report.failed.append(Failure(file, str(error)))
