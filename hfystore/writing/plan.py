"""What an ingest will do with each file: a pure comparison of the disk with the bank."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from hfystore.documents import secrets
from hfystore.documents.checks import digest
from hfystore.records import Failure
from hfystore.store.catalog import dump_metadata
from hfystore.store.sources import Options, upwards
from hfystore.writing.survey import Found, Held, Survey

_EMPTIED = (
    "all of its {:,} files are gone, as when a disk is not mounted; "
    "to remove their documents all the same, give --force"
)


@dataclass(frozen=True)
class Step:
    """A file to read."""

    found: Found
    given: str  # JSON: the metadata for its documents
    id_prefix: str
    former: str | None = None  # where it was before it moved


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)  # files
    leaving: list[str] = field(default_factory=list)  # files whose documents are removed
    stale: list[str] = field(default_factory=list)  # files that a sync would remove
    emptied: list[Failure] = field(default_factory=list)  # sources that a sync refuses to empty


def make_plan(survey: Survey, asked: Options, sync: bool, force: bool) -> Plan:
    plan, moves = Plan(), _moves(survey)
    for found in survey.found:
        name, is_on_disk = found.name or "", isinstance(found.file, Path)
        options = survey.sources.options(name) if is_on_disk else asked
        former = moves.get(name)
        earlier = survey.held.get(former or name, [])
        given = _given(options, earlier)
        parsed = survey.sources.parsed.get(former or name)
        id_prefix = parsed.id_prefix if options.id_prefix is None and parsed else options.id_prefix
        step = Step(found, given, id_prefix or "", former)
        if not former and _is_unchanged(step, earlier, survey):
            plan.unchanged.append(name)
        else:
            plan.steps.append(step)
    met = {*(found.name for found in survey.found), *moves.values()}
    secret = {name for name, why in survey.skipped if why == secrets.REASON} & survey.held.keys()
    plan.leaving += sorted(secret - met)
    with_files = {path for found in survey.found for path in upwards(found.name or "")}
    for source, files in _left_sources(survey, met | secret).items():
        is_whole = files == [source] and source not in survey.roots  # one file, inside a root
        if not sync:
            plan.stale += files
        elif force or is_whole or source in with_files or not survey.gone.issuperset(files):
            plan.leaving += files
        else:
            plan.emptied.append(Failure(source, _EMPTIED.format(len(files))))
    return plan


def state_of(step: Step, documents: Iterable[tuple[str, str]]) -> str:
    """`documents` are the (id, hash) pairs that a file of records leaves in the bank."""
    return digest(step.given, step.id_prefix, step.found.is_named, sorted(documents))


def _is_unchanged(step: Step, held: list[Held], survey: Survey) -> bool:
    name = step.found.name or ""
    if not held or survey.stamps.get(name) != step.found.stamp:
        return False
    if parsed := survey.sources.parsed.get(name):
        return parsed.state == state_of(step, ((one.id, one.hash) for one in held))
    return (held[0].stamp, held[0].given) == (step.found.stamp, step.given)


def _given(options: Options, earlier: list[Held]) -> str:
    """Where no source says otherwise, a file keeps what it was given before."""
    kept = (earlier[0].given if earlier else None) or "{}"
    if options.metadata is None or options.metadata == json.loads(kept):
        return kept
    return dump_metadata(options.metadata)


def _moves(survey: Survey) -> dict[str, str]:
    """Each moved file's former path: by its place in a source that moved, or else by its bytes."""
    on_disk = {str(one.name): one for one in survey.found if isinstance(one.file, Path)}
    free = {file for file in survey.held if file not in on_disk}
    moves = {}
    for file in sorted(free):
        if (now := survey.sources.path_now(file)) in on_disk and now not in moves:
            moves[now] = file
            free.remove(file)
    by_stamp = defaultdict(list)
    for file in sorted(free & survey.gone):
        by_stamp[survey.stamps[file]].append(file)
    arriving = [name for name, one in on_disk.items() if survey.stamps.get(name) != one.stamp]
    for alike in (_has_same_name, lambda *_: True):  # of copies, a namesake is the likelier
        for name in (name for name in arriving if name not in moves):
            twins = by_stamp[on_disk[name].stamp]
            wanted = (one for one in twins if alike(one, name) and _may_move(survey, one, name))
            if twin := next(wanted, None):
                moves[name] = twin
                twins.remove(twin)
    return moves


def _has_same_name(one: str, other: str) -> bool:
    return one.rpartition(os.sep)[2] == other.rpartition(os.sep)[2]


def _may_move(survey: Survey, former: str, now: str) -> bool:
    """A file of another source may be another owner's copy, or lie on a disk that is away."""
    owner = survey.sources.owner(former)
    if _is_in_a_root(survey, former):
        return True
    wanted, had = survey.sources.options(now).metadata, survey.held[former][0].given
    is_same_owner = wanted is None or json.loads(had or "{}") in ({}, wanted)
    return is_same_owner and (owner == former or owner not in survey.gone)


def _is_in_a_root(survey: Survey, file: str) -> bool:
    """Whether a root of this ingest holds a file, or held it before it moved."""
    return not survey.roots.isdisjoint(upwards(survey.sources.owner(file) or ""))


def _left_sources(survey: Survey, met: set[str | None]) -> dict[str, list[str]]:
    """By source: the files that are gone from it, or that it no longer takes."""
    unread, left = {name for name, _ in survey.failed}, defaultdict(list)
    for file in sorted(survey.held.keys() - met):
        # A source of its own inside the root is not the root's to leave out.
        has_left = file in survey.gone or survey.sources.owner(file) in survey.roots
        if has_left and unread.isdisjoint(upwards(file)) and _is_in_a_root(survey, file):
            left[str(survey.sources.owner(file))].append(file)
    return left
