"""The command that fills a bank."""

import sys
from collections import Counter
from contextlib import ExitStack, redirect_stdout
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from hfystore.cli import arguments as a
from hfystore.cli.output import note, show, show_json
from hfystore.cli.progress import progress_bar
from hfystore.documents import secrets
from hfystore.errors import StoreError
from hfystore.records import File, IngestReport

Paths = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PATH]...", help="Files and folders; - is standard input. Default: all sources."
    ),
]
Meta = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Metadata for all.")]
Sync = Annotated[bool, typer.Option("--sync", help="Remove documents whose file is gone.")]
NoMeta = Annotated[
    bool, typer.Option("--no-meta", help="Clear the metadata that was given before.")
]
Force = Annotated[bool, typer.Option("--force", help="Let --sync empty a source.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the plan, and change nothing.")]
Include = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Take only such files.")]
Exclude = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Leave such paths out.")]
Name = Annotated[str | None, typer.Option("--name", "--id", help="Standard input's id and source.")]
Format = Annotated[str | None, typer.Option("--format", help="Standard input's, such as csv.")]
Ray = Annotated[str | None, typer.Option(metavar="local|ADDRESS", help="Read and encode on Ray.")]
Workers = Annotated[int | None, typer.Option(help="On Ray. Default: one a GPU, else one a core.")]


def ingest(
    bank: a.BankPath,
    paths: Paths = None,
    collection: a.InCollection = None,
    model: a.Model = None,
    embedder: a.Embedder = None,
    layer: a.Layer = None,
    preset: a.Preset = None,
    keys_only: a.KeysOnly = None,
    meta: Meta = None,
    no_meta: NoMeta = False,
    sync: Sync = False,
    force: Force = False,
    dry_run: DryRun = False,
    include: Include = None,
    exclude: Exclude = None,
    id_prefix: Annotated[str | None, typer.Option(help="Goes before the records' own ids.")] = None,
    hidden: Annotated[bool | None, typer.Option(help="Read hidden files too.")] = None,
    ignored: Annotated[bool | None, typer.Option(help="Read git-ignored files too.")] = None,
    name: Name = None,
    kind: Format = None,
    ray: Ray = None,
    workers: Workers = None,
    device: a.Device = None,
    as_json: a.AsJson = False,
) -> int:
    """Store files and folders, which keep their options. Creates the bank if it is missing."""
    from hfystore.bank import Bank
    from hfystore.documents.folders import check_globs, check_paths
    from hfystore.documents.readers import LARGEST_FILE
    from hfystore.store.place import locate
    from hfystore.store.sources import Options
    from hfystore.writing.reading import report_if_unreadable

    metadata, report = a.parse_metadata(meta or []) if meta or no_meta else None, None
    globs = check_globs("--include", include or None), check_globs("--exclude", exclude or None)
    options = Options(metadata, id_prefix, hidden, ignored, *globs)
    given = [
        File(sys.stdin.buffer.read(LARGEST_FILE + 1), name, kind) if path == "-" else path
        for path in dict.fromkeys(paths or ())
    ]
    if is_new := not locate(bank).has_store():
        if not given:
            raise StoreError(f"there is no bank at {bank}: name the files to make one of")
        report = report_if_unreadable(check_paths(given), options)
    if report is None:
        with ExitStack() as stack:
            place = stack.enter_context(TemporaryDirectory()) if is_new and dry_run else bank
            settings = {"embedder": embedder, "keys_only": keys_only}
            settings |= {"trust_remote_code": a.TRUSTED.get()}
            opened = Bank.create(place, model, layer, preset, device, True, **settings)  # type: ignore[arg-type]
            stack.enter_context(opened)
            bar = stack.enter_context(progress_bar())
            stack.enter_context(redirect_stdout(sys.stderr))  # where Ray prints
            report = (opened if collection is None else opened.collection(collection)).ingest(
                given or None,
                sync,
                **vars(options),
                force=force,
                dry_run=dry_run,
                on_progress=bar,
                ray=ray,
                workers=workers,
            )
    for source, reason in report.failed:
        note(f"failed: {source}: {reason}")
    if as_json:
        show_json(report)
    else:
        show(_plan(report) * dry_run + _summary(report))
    return int(bool(report.failed))


def _plan(report: IngestReport) -> str:
    actions = {"add": report.added, "update": report.updated, "remove": report.removed}
    lines = [f"{action} {id_}" for action, ids in actions.items() for id_ in ids]
    lines += [f"move {former} to {id_}" for former, id_ in report.moved]
    return "\n".join([*lines, "Nothing was changed. The plan: "])


def _summary(report: IngestReport) -> str:
    counts = [
        f"{len(items)} {name}" for name, items in vars(report).items() if items or name != "moved"
    ]
    reasons = Counter(reason for _, reason in report.skipped)
    lines = [", ".join(counts), *(f"  skipped {count}: {why}" for why, count in reasons.items())]
    secret = dict.fromkeys(source for source, reason in report.skipped if reason == secrets.REASON)
    return "\n".join([*lines, *(f"  may hold secrets: {source}" for source in secret)])
