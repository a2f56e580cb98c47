"""Moving a bank's documents to another model, layer or preset."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from hfystore.edition import Edition, Recipe
from hfystore.errors import HfyError, StoreError
from hfystore.settings import MANIFEST
from hfystore.store import catalog
from hfystore.store import folder as folders
from hfystore.store import manifest as manifests
from hfystore.writing.writer import Progress, Writer

Report = Callable[[Progress], None] | None

_DRAFT, _LOCK = "draft", "draft.lock"
_TOP_LEVEL_DATA = ("passages.lance", "projection.safetensors", "index")


def completed(old: Edition, recipe: Recipe) -> Recipe:
    """What a recipe leaves open stays as it is, where that can be."""
    model, preset = recipe.model or old.model_name, recipe.preset or old.preset.name
    same_preset, layer, keys_only = preset == old.preset.name, recipe.layer, recipe.keys_only
    if layer is None and same_preset and model == old.model_name:
        layer = old.identity.layer
    if keys_only is None:
        keys_only = same_preset and old.keys_only
    return replace(recipe, model=model, preset=preset, layer=layer, keys_only=keys_only)


def copy_to(old: Edition, folder: Path, recipe: Recipe, on_progress: Report) -> None:
    with folders.drafting(folder) as draft:
        _catch_up(old, Edition.create(draft, recipe), on_progress)


def in_place(old: Edition, recipe: Recipe, on_progress: Report) -> None:
    """The new data grows in a draft, which a later run resumes. One write of the manifest swaps."""
    folder = old.store.path
    with _drafting(folder) as ours:
        if not ours:
            raise StoreError(f"{folder} is being re-encoded already")
        new = _draft(folder / _DRAFT, recipe)
        for _ in range(3):  # others may write meanwhile; little should be left for the locked pass
            _catch_up(old, new, on_progress)
        new.store.optimize()
        with old.store.table.locked():
            _catch_up(old, new, None)
            data = (folder / _DRAFT).rename(folder / f"data-{secrets.token_hex(4)}")
            manifests.save(folder, new.store.manifest | {"data": data.name})
            _sweep(folder)


def remove_remains(folder: Path) -> None:
    """What a reencode that was cut short left behind may hold text that has since been deleted."""
    with _drafting(folder) as ours, folders.writing(folder):
        if ours:
            _sweep(folder)


def _draft(folder: Path, recipe: Recipe) -> Edition:
    with suppress(HfyError):
        if (found := Edition.open(folder, recipe)).is_made_by(recipe):
            return found
    folders.remove(folder)
    return Edition.create(folder, recipe)


def _catch_up(old: Edition, new: Edition, on_progress: Report) -> None:
    wanted, held = (
        {id_: rest for id_, *rest in catalog.heads(one.store.table, "id", "hash", "metadata")}
        for one in (old, new)
    )
    changed = sorted(id_ for id_, version in wanted.items() if held.get(id_) != version)
    with Writer(new, on_progress if changed else None) as writer:
        writer.progress.total_bytes = len(changed)
        for document in catalog.documents_in_turn(old.store.table, changed):
            # If it is newer than this hash, the next pass sees that.
            writer.put(document, 1, wanted[str(document.id)][0])
        writer.finish()
    new.store.delete(held.keys() - wanted.keys())


@contextmanager
def _drafting(folder: Path) -> Iterator[bool]:
    with folders.writing(folder):  # refuses a folder that cannot be written
        try:
            held = FileLock(folder / _LOCK).acquire(blocking=False)
        except Timeout:
            held = None
    with held or nullcontext():
        yield held is not None


def _sweep(folder: Path) -> None:
    """Remove all data but what the manifest names."""
    data = manifests.read(folder)["data"]
    ours = folder.glob("data-" + "[0-9a-f]" * 8)
    unused = [folder / _DRAFT, *(path for path in ours if path.name != data)]
    if data != ".":
        unused += [folder / data / MANIFEST, *(folder / name for name in _TOP_LEVEL_DATA)]
    with suppress(OSError):  # a reader may be writing an index there; the next sweep gets it
        folders.remove(*unused)
