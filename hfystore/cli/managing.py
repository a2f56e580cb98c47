"""Commands that fill a bank, look into it and tidy it."""

import sys
from collections import Counter
from typing import Annotated

import typer

from hfystore.cli import arguments as a
from hfystore.cli.output import harmless, note, show, show_json, show_table
from hfystore.cli.progress import progress_bar
from hfystore.errors import InputError
from hfystore.records import IngestReport

Ids = Annotated[list[str], typer.Argument(metavar="ID...", help="Ids, or paths of ingested files.")]


def ingest(
    bank: a.BankPath,
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files and folders.")],
    model: a.Model = None,
    layer: a.Layer = None,
    preset: a.Preset = None,
    keys_only: a.KeysOnly = None,
    meta: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Metadata for all.")
    ] = None,
    sync: Annotated[
        bool, typer.Option("--sync", help="Remove documents whose file is gone.")
    ] = False,
    id_prefix: Annotated[str, typer.Option(help="Goes before the ids that records bring.")] = "",
    device: a.Device = None,
    as_json: a.AsJson = False,
) -> int:
    """Store files and folders. Creates the bank if it is missing."""
    from hfystore.bank import Bank
    from hfystore.ingestion import report_if_unreadable
    from hfystore.store import folder as folders

    metadata = a.parse_metadata(meta or [])
    report = None if folders.exists(folders.locate(bank)) else report_if_unreadable(paths)
    if report is None:
        with (
            Bank.create(
                bank, model, layer, preset, device, exist_ok=True, keys_only=keys_only
            ) as opened,
            progress_bar() as bar,
        ):
            report = opened.ingest(
                paths, sync, metadata=metadata, id_prefix=id_prefix, on_progress=bar
            )
    for source, reason in report.failed:
        note(f"failed: {source}: {reason}")
    if as_json:
        show_json(report)
    else:
        show(_summary(report))
    return int(bool(report.failed))


def _summary(report: IngestReport) -> str:
    counts = ", ".join(f"{len(items)} {name}" for name, items in vars(report).items())
    reasons = Counter(reason for _, reason in report.skipped)
    return counts + "".join(f"\n  skipped {count}: {reason}" for reason, count in reasons.items())


def list_documents(
    bank: a.BankPath,
    where: a.Filter = None,
    limit: int = 100,
    offset: int = 0,
    as_json: a.AsJson = False,
) -> None:
    """List documents in the order of their ids."""
    with a.open_bank(bank) as opened:
        documents = opened.list(a.parse_filter(where), limit, offset)
        more = opened.list(a.parse_filter(where), 1, offset + limit)
    if as_json:
        show_json(documents)
    else:
        show_table((d.id, f"{len(d.text):,} characters", d.title or d.text[:60]) for d in documents)
    if more:
        note(f"There are more: continue with --offset {offset + limit}.")


def get(bank: a.BankPath, ids: Ids, as_json: a.AsJson = False) -> int:
    """Print documents."""
    with a.open_bank(bank) as opened:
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
) -> int:
    """Delete documents by id or by filter."""
    test = a.parse_filter(where)
    if everything == bool(ids or test) or (everything and where):
        raise InputError("name ids, or give a filter with --where, or say --all")
    with a.open_bank(bank) as opened:
        ids = a.resolve_ids(opened, ids) if ids else None
        missing = set(ids or ()) - opened.holds(ids or ())
        count = opened.clear() if everything else opened.delete(ids, test)
    if as_json:
        show_json({"deleted": count})
    else:
        show(f"{count} deleted")
    return _report_missing(missing)


def info(bank: a.BankPath, as_json: a.AsJson = False) -> None:
    """Show a bank's model and size."""
    with a.open_bank(bank) as opened:
        _show_info(opened.info(), as_json)


def optimize(bank: a.BankPath, device: a.Device = None, as_json: a.AsJson = False) -> None:
    """Compact a bank, and remove deleted text from the disk."""
    with a.open_bank(bank, device) as opened:
        opened.optimize()
        _show_info(opened.info(), as_json)


def reencode(
    bank: a.BankPath,
    to: Annotated[str, typer.Option(metavar="NEW_BANK", help="The folder of the new bank.")],
    model: a.Model = None,
    layer: a.Layer = None,
    preset: a.Preset = None,
    device: a.Device = None,
    as_json: a.AsJson = False,
) -> None:
    """Copy a bank's documents into a new bank with another model, layer or preset."""
    with a.open_bank(bank) as old, old.reencode(to, model, layer, preset, device) as new:
        _show_info(new.info(), as_json)


def _show_info(about: dict, as_json: bool) -> None:
    if as_json:
        show_json(about)
    else:
        codecs = ", ".join(f"{column} {codec}" for column, codec in about["codecs"].items())
        show_table((about | {"codecs": codecs}).items())


def _report_missing(ids: set) -> int:
    for id_ in sorted(ids):
        note(f"error: there is no document {id_!r}")
    return int(bool(ids))
