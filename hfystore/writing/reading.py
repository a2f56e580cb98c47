"""Reading one file of an ingest. It needs nothing but its job, so any machine can do it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hfystore.documents import readers
from hfystore.documents.folders import Root, list_folder
from hfystore.documents.readers.source import Exported, Item, Skip, label_of
from hfystore.documents.secrets import REASON, holds_secret
from hfystore.errors import ReadError
from hfystore.records import Document, Failure, File, IngestReport
from hfystore.store.sources import Options


@dataclass(frozen=True)
class Job:
    file: Path | File
    size: int = 0
    id_prefix: str = ""
    is_named: bool = True  # else documents that hold secrets are left out


def read_job(job: Job) -> Iterator[Item]:
    try:
        source = readers.load(job.file, job.id_prefix)
    except ReadError as error:
        yield Failure(label_of(job.file), str(error))
        return
    for item in readers.read(source):
        if isinstance(item, Exported) and not job.is_named:  # it would undo every later delete
            yield Skip(source.label, "an export: name it to read it back")
            return
        if isinstance(item, Document) and not job.is_named and holds_secret(item, source.read_as):
            yield Skip(source.label, REASON)
        else:
            yield item


def report_if_unreadable(given: Sequence[Root | File], options: Options) -> IngestReport | None:
    """The report of an ingest that would only fail, so that no bank need be made for it."""
    report, files = IngestReport(), list[Path | File]()
    for one in given:
        if isinstance(one, Root) and Path(one.path).is_dir():
            listing = list_folder(Path(one.path), options)
            files += listing.files
            report.skipped += listing.skipped
            report.failed += listing.failed
        elif isinstance(one, Root) and not Path(one.path).is_file():
            report.failed.append(Failure(one.path, "not a regular file"))
        else:
            files.append(Path(one.path) if isinstance(one, Root) else one)
    for item in (item for file in files for item in read_job(Job(file))):
        if not isinstance(item, Failure):
            return None
        (report.skipped if isinstance(item, Skip) else report.failed).append(item)
    return report if report.failed else None
