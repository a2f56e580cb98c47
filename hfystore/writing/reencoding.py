"""Moving a bank's documents to another model, layer or preset."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from hfystore.edition import Edition, Recipe
from hfystore.errors import HfyError
from hfystore.store import catalog
from hfystore.store.place import Place
from hfystore.store.swapping import Swap, swapping
from hfystore.writing.writer import Progress, Writer

if TYPE_CHECKING:
    from hfystore.retrieval.encoder import Encoder

Report = Callable[[Progress], None] | None


def completed(old: Edition, recipe: Recipe) -> Recipe:
    """What a recipe leaves open stays as it is, where that can be."""
    model, preset = recipe.model or old.model_name, recipe.preset or old.preset.name
    same_preset, layer, keys_only = preset == old.preset.name, recipe.layer, recipe.keys_only
    if layer is None and same_preset and model == old.model_name:
        layer = old.identity.layer
    if keys_only is None:
        keys_only = same_preset and old.keys_only
    return replace(recipe, model=model, preset=preset, layer=layer, keys_only=keys_only)


def copy_to(old: Edition, place: Place, recipe: Recipe, on_progress: Report) -> None:
    with place.drafting() as draft:
        _catch_up(old, Edition.create(draft, recipe), on_progress)


def in_place(old: Edition, recipe: Recipe, on_progress: Report) -> None:
    """In a folder, a later run resumes one that was cut short."""

    def resume(draft: Place) -> Edition | None:
        with suppress(HfyError):
            if (found := Edition.open(draft, recipe)).is_made_by(recipe):
                return found
        return None

    with swapping(old.store.table) as swap:
        new = resume(swap.draft) or Edition.create(swap.emptied(), recipe)
        _move(old, new, swap, on_progress)


def rekey(old: Edition, encoder: "Encoder", on_progress: Report) -> None:
    """Move to another projection and tuning of the same model. Stored states are kept."""
    from hfystore.retrieval.loading import create_bank

    with swapping(old.store.table) as swap:
        create_bank(swap.emptied(), encoder, old.preset, exist_ok=False)
        new = Edition.open(swap.draft, old.recipe, encoder)
        _move(old, new, swap, on_progress, None if old.keys_only else old)


def _move(
    old: Edition, new: Edition, swap: Swap, on_progress: Report, lender: Edition | None = None
) -> None:
    for _ in range(3):  # others may write meanwhile; little should be left for the last pass
        _catch_up(old, new, on_progress, lender)
    new.store.optimize()
    swap.finish(new.store.manifest, lambda: _catch_up(old, new, None, lender))


def _catch_up(
    old: Edition, new: Edition, on_progress: Report, lender: Edition | None = None
) -> None:
    wanted, held = (
        {id_: rest for id_, *rest in catalog.heads(one.store.table, "id", "hash", "metadata")}
        for one in (old, new)
    )
    changed = sorted(id_ for id_, version in wanted.items() if held.get(id_) != version)
    with Writer(new, on_progress if changed else None, lender) as writer:
        writer.progress.total_bytes = len(changed)
        for document in catalog.documents_in_turn(old.store.table, changed):
            # If it is newer than this hash, the next pass sees that.
            writer.put(document, 1, wanted[str(document.id)][0])
        writer.finish()
    new.store.delete(held.keys() - wanted.keys())
