"""Commands that list, print and delete documents."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from hfystore.cli import arguments as a
from hfystore.cli.output import harmless, note, show, show_json, show_table
from hfystore.errors import InputError

Ids = Annotated[list[str], typer.Argument(metavar="ID...", help="Ids, or paths of ingested files.")]


def list_documents(
    bank: a.BankPath,
    where: a.Filter = None,
    limit: int = 100,
    offset: int = 0,
    order: Annotated[str, typer.Option(help="id, newest or oldest.")] = "id",
    as_json: a.AsJson = False,
    collection: a.InCollection = None,
) -> None:
    """List documents."""
    with a.open_collection(bank, collection) as opened:
        documents = opened.list(a.parse_filter(where), limit, offset, order)
        more = opened.list(a.parse_filter(where), 1, offset + limit)
    if as_json:
        show_json(documents)
    else:
        show_table(
            (d.id, f"{len(d.text):,} characters", (d.updated or "")[:10], d.title or d.text[:60])
            for d in documents
        )
    if more:
        note(f"There are more: continue with --offset {offset + limit}.")


def get(
    bank: a.BankPath, ids: Ids, as_json: a.AsJson = False, collection: a.InCollection = None
) -> int:
    """Print documents."""
    with a.open_collection(bank, collection) as opened:
        ids = a.resolve_ids(opened, ids)
        documents = opened.get(ids)
    if as_json:
        show_json(documents)
    for text in () if as_json else (document.text for document in documents):
        print(
            harmless(text) if sys.stdout.isatty() else text, end="" if text.endswith("\n") else "\n"
        )
    return _report_missing(set(ids) - {document.id for document in documents})


def delete(
    bank: a.BankPath,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Ids or paths.")
    ] = None,
    where: a.Filter = None,
    everything: Annotated[bool, typer.Option("--all", help="Delete every document.")] = False,
    as_json: a.AsJson = False,
    collection: a.InCollection = None,
) -> int:
    """Delete documents by id or by filter."""
    test = a.parse_filter(where)
    if everything == bool(ids or test) or (everything and where):
        raise InputError("name ids, or give a filter with --where, or say --all")
    with a.open_collection(bank, collection) as opened:
        ids = a.resolve_ids(opened, ids) if ids else None
        missing = set(ids or ()) - opened.holds(ids or ())
        count = opened.clear() if everything else opened.delete(ids, test)
    if as_json:
        show_json({"deleted": count})
    else:
        show(f"{count} deleted")
    return _report_missing(missing)


def export(
    bank: a.BankPath,
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="Default: print.")] = None,
    output: Annotated[str | None, typer.Option("-o", "--output", help="The same as FILE.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a file that is there.")] = False,
    where: a.Filter = None,
    collection: a.InCollection = None,
) -> None:
    """Write the documents as JSON Lines that ingest reads back the same."""
    target = output or file or "-"
    if target != "-" and not force and Path(target).is_file() and Path(target).stat().st_size:
        raise InputError(f"{target} exists: give --force to replace it")
    with a.open_collection(bank, collection) as opened:
        to = sys.stdout if target == "-" else target
        count = opened.export(to, a.parse_filter(where), overwrite=True)
    note(f"{count} exported")


def sources(bank: a.BankPath, collection: a.InCollection = None, as_json: a.AsJson = False) -> None:
    """List the folders and files that were ingested, with their options."""
    with a.open_collection(bank, collection) as opened:
        found = opened.sources()
    if as_json:
        return show_json(found)
    return show_table(
        (
            one.path + " (gone)" * one.is_gone,
            f"{one.files:,} files",
            f"{one.documents:,} documents",
            json.dumps(one.options, ensure_ascii=False) if one.options else "",
        )
        for one in found
    )


def drop(
    bank: a.BankPath,
    paths: Annotated[list[str], typer.Argument(metavar="SOURCE...", help="Folders or files.")],
    collection: a.InCollection = None,
    as_json: a.AsJson = False,
) -> None:
    """Forget sources, and delete the documents that they brought."""
    with a.open_collection(bank, collection) as opened:
        count = sum(map(opened.drop_source, paths))
    return show_json({"deleted": count}) if as_json else show(f"{count} deleted")


def _report_missing(ids: set) -> int:
    for id_ in sorted(ids):
        note(f"error: there is no document {id_!r}")
    return int(bool(ids))
