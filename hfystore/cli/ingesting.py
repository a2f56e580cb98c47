"""The command that fills a bank."""

import sys
from collections import Counter
from contextlib import redirect_stdout
from typing import Annotated

import typer

from hfystore.cli import arguments as a
from hfystore.cli.output import note, show, show_json
from hfystore.cli.progress import progress_bar
from hfystore.records import File, IngestReport

Paths = Annotated[
    list[str], typer.Argument(metavar="PATH...", help="Files and folders; - is standard input.")
]
Meta = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Metadata for all.")]
Sync = Annotated[bool, typer.Option("--sync", help="Remove documents whose file is gone.")]
Name = Annotated[str | None, typer.Option("--name", "--id", help="Standard input's id and source.")]
Format = Annotated[str | None, typer.Option("--format", help="Standard input's, such as csv.")]
Ray = Annotated[str | None, typer.Option(metavar="local|ADDRESS", help="Read and encode on Ray.")]
Workers = Annotated[int | None, typer.Option(help="On Ray. Default: one a GPU, else one a core.")]


def ingest(
    bank: a.BankPath,
    paths: Paths,
    model: a.Model = None,
    embedder: a.Embedder = None,
    layer: a.Layer = None,
    preset: a.Preset = None,
    keys_only: a.KeysOnly = None,
    meta: Meta = None,
    sync: Sync = False,
    id_prefix: Annotated[str, typer.Option(help="Goes before the ids that records bring.")] = "",
    hidden: Annotated[bool, typer.Option("--hidden", help="Read hidden files too.")] = False,
    ignored: Annotated[bool, typer.Option("--ignored", help="Read git-ignored files too.")] = False,
    name: Name = None,
    kind: Format = None,
    ray: Ray = None,
    workers: Workers = None,
    device: a.Device = None,
    as_json: a.AsJson = False,
) -> int:
    """Store files and folders. Creates the bank if it is missing."""
    from hfystore.bank import Bank
    from hfystore.documents.folders import list_files
    from hfystore.documents.readers import LARGEST_FILE
    from hfystore.store.place import locate
    from hfystore.writing.ingestion import report_if_unreadable

    metadata, report = a.parse_metadata(meta) if meta else None, None
    given = [
        File(sys.stdin.buffer.read(LARGEST_FILE + 1), name, kind) if path == "-" else path
        for path in dict.fromkeys(paths)
    ]
    if not locate(bank).has_store():
        report = report_if_unreadable(list_files(given, hidden, ignored))
    if report is None:
        opened = Bank.create(
            bank,
            model,
            layer,
            preset,
            device,
            True,
            embedder=embedder,
            keys_only=keys_only,
            trust_remote_code=a.TRUSTED.get(),
        )
        with opened, progress_bar() as bar, redirect_stdout(sys.stderr):  # where Ray prints
            report = opened.ingest(
                given,
                sync,
                metadata=metadata,
                id_prefix=id_prefix,
                hidden=hidden,
                ignored=ignored,
                on_progress=bar,
                ray=ray,
                workers=workers,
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
