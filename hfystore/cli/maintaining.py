"""Commands about a bank as a whole."""

from typing import Annotated

import typer

from hfystore.cli import arguments as a
from hfystore.cli.output import show, show_json, show_table
from hfystore.cli.progress import progress_bar

Target = Annotated[str | None, typer.Option(metavar="NEW_BANK", help="Make a copy there instead.")]


def info(bank: a.BankPath, as_json: a.AsJson = False, collection: a.InCollection = None) -> None:
    """Show a bank's model and size."""
    with a.open_collection(bank, collection) as opened:
        _show_info(opened.info(), as_json)


def check(
    bank: a.BankPath,
    device: a.Device = None,
    as_json: a.AsJson = False,
    collection: a.InCollection = None,
) -> int:
    """Verify the table, the index and its statistics, and repair what is derived."""
    with a.open_collection(bank, collection, device) as opened:
        report = opened.check()
    if as_json:
        show_json(report)
    else:
        lines = [f"fault: {one}" for one in report.faults]
        show("\n".join(lines + [f"repaired: {one}" for one in report.repaired]) or "no faults")
    return int(bool(report.faults))


def optimize(
    bank: a.BankPath,
    device: a.Device = None,
    as_json: a.AsJson = False,
    collection: a.InCollection = None,
) -> None:
    """Compact a bank, and remove deleted text from the disk."""
    with a.open_collection(bank, collection, device) as opened:
        opened.optimize()
        _show_info(opened.info(), as_json)


def reencode(
    bank: a.BankPath,
    to: Target = None,
    model: a.Model = None,
    embedder: a.Embedder = None,
    layer: a.Layer = None,
    preset: a.Preset = None,
    keys_only: a.KeysOnly = None,
    device: a.Device = None,
    as_json: a.AsJson = False,
) -> None:
    """Move a bank to another model, embedder, layer or preset. It stays usable meanwhile."""
    with a.open_bank(bank, device) as old:
        with progress_bar() as bar:
            new = old.reencode(
                to,
                model,
                layer,
                preset,
                device,
                embedder=embedder,
                keys_only=keys_only,
                on_progress=bar,
            )
        _show_info(new.info(), as_json)


def copy(
    bank: a.BankPath,
    to: Annotated[str, typer.Argument(metavar="NEW_BANK", help="A new folder or s3:// address.")],
    as_json: a.AsJson = False,
) -> None:
    """Copy a bank with its collections, also while it is in use."""
    with a.open_bank(bank) as opened:
        _show_info(opened.copy(to).info(), as_json)


def collections(bank: a.BankPath, as_json: a.AsJson = False) -> None:
    """Name the collections that hold documents."""
    with a.open_bank(bank) as opened:
        names = opened.collections()
    return show_json(names) if as_json else show_table([name] for name in names)


def migrate(bank: a.BankPath, as_json: a.AsJson = False) -> None:
    """Bring a bank to the newest format. Opening it does the same."""
    from hfystore.store import manifest as manifests
    from hfystore.store.place import locate

    place = locate(bank)
    before, after = manifests.read(place)["format"], manifests.migrate(place)["format"]
    if as_json:
        show_json({"from": before, "format": after})
    else:
        show(f"format {after}, " + ("unchanged" if before == after else f"from {before}"))


def _show_info(about: dict, as_json: bool) -> None:
    if as_json:
        show_json(about)
    else:
        codecs = ", ".join(f"{column} {codec}" for column, codec in about["codecs"].items())
        show_table((about | {"codecs": codecs}).items())
