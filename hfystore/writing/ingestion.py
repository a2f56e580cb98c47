"""Bringing a bank up to date with files: survey them, make a plan, and carry it out."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

from hfystore.documents.folders import Root, root_at
from hfystore.edition import Edition
from hfystore.errors import InputError, ReadError
from hfystore.records import Failure, File, IngestReport
from hfystore.store import catalog
from hfystore.store import sources as stored_sources
from hfystore.store.sources import Options, Sources
from hfystore.store.token_store import TokenStore
from hfystore.writing.changes import Changes
from hfystore.writing.crew import Crew
from hfystore.writing.plan import Plan, make_plan
from hfystore.writing.reading import Job
from hfystore.writing.survey import Survey, held_below, survey


@dataclass(frozen=True)
class Request:
    given: Sequence[Root | File] | None  # None stands for all the bank's sources
    options: Options
    sync: bool
    force: bool
    dry_run: bool


def ingest(edition: Edition, crew: Crew, request: Request) -> IngestReport:
    store, known = edition.store, stored_sources.load(edition.store)
    given, missing = (request.given, []) if request.given is not None else _every_source(known)
    seen = survey(store.table, known, given, request.options)
    plan = make_plan(seen, request.options, request.sync, request.force)
    if plan.emptied and request.given is not None:
        raise InputError("{}: {}".format(*plan.emptied[0]))
    if not request.dry_run:  # first, so that the options hold for an ingest that resumes this one
        stored_sources.save(store, known, seen.sources)

    changes = Changes(edition, crew, seen, plan, request.sync, request.dry_run)
    with crew:
        jobs = [
            Job(one.found.file, one.found.size, one.id_prefix, one.found.is_named)
            for one in plan.steps
        ]
        crew.progress.total_bytes = sum(job.size for job in jobs)
        for step, items in zip(plan.steps, crew.read(jobs), strict=True):
            changes.take(step, items)
        report = changes.finish()
    if not request.dry_run:
        if report.removed:
            catalog.delete_documents(store.table, report.removed, None)
        stored_sources.save(store, seen.sources, _settled(store, seen, plan, changes, known))
    report.skipped = [*_skipped(seen, plan), *report.skipped]
    report.failed = [*missing, *plan.emptied, *seen.failed, *report.failed]
    return report


def _every_source(known: Sources) -> tuple[list[Root], list[Failure]]:
    if not known.given:
        raise InputError("name a file or a folder: this bank has no source yet")
    roots, missing = [], []
    for path, source in known.given.items():
        try:
            roots.append(root_at(source.named))
        except ReadError as error:
            missing.append(Failure(path, f"{error}; ingest its new path, or drop the source"))
    return roots, missing


def _skipped(seen: Survey, plan: Plan) -> list[Failure]:
    stale = [Failure(file, "gone or left out, but in the bank until --sync") for file in plan.stale]
    return [*seen.skipped, *stale]


def _settled(
    store: TokenStore, seen: Survey, plan: Plan, changes: Changes, known: Sources
) -> Sources:
    """The sources, with what was parsed, and without what has no documents left."""
    sources = deepcopy(seen.sources)
    for file in (*plan.leaving, *(step.former or "" for step in plan.steps)):
        sources.parsed.pop(file, None)
        sources.given.pop(file, None)
    for step in plan.steps:
        sources.parsed.pop(step.found.name or "", None)
    sources.parsed |= changes.parsed
    # An export is no source: read again later, it would bring deleted documents back.
    for file in changes.exports | ({name for name, _ in seen.failed} - known.given.keys()):
        sources.given.pop(file, None)
    for path, source in list(sources.given.items()):
        in_use = [
            one for one in source.former if store.table.read(partial(held_below, paths=[one]))
        ]
        sources.given[path] = replace(source, former=in_use)
    return sources
