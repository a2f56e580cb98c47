"""Moving a bank's documents to another model, layer or preset."""

from contextlib import suppress
from typing import TYPE_CHECKING

from hfystore.edition import Edition, Recipe
from hfystore.errors import Damaged, HfyError
from hfystore.store import catalog
from hfystore.store.place import Place
from hfystore.store.swapping import Swap, swapping
from hfystore.writing.writer import OnProgress, Writer

if TYPE_CHECKING:
    from hfystore.retrieval.encoder import Encoder


def reencode(
    old: Edition, asked: Recipe, to: Place | None, on_progress: OnProgress
) -> Edition | None:
    """In place, or as a copy, which is returned.

    What the recipe leaves open stays as it is, where that can be; so does a tuning.
    """
    recipe, tuned = _completed(old, asked), None
    same = old.model_name, old.preset.name, old.identity.layer
    if old.is_tuned and (recipe.model, recipe.preset, recipe.layer) == same:
        with suppress(Damaged):  # then this is the repair
            tuned = old.encoder.storing(states=not recipe.keys_only)
    if to is None:
        _in_place(old, recipe, tuned, on_progress)
        return None
    with to.drafting() as draft:
        _catch_up(old, new := Edition.create(draft, recipe, encoder=tuned), on_progress)
    return Edition.open(to, recipe, new.loaded)


def untune(old: Edition, on_progress: OnProgress) -> None:
    """Keys made from stored states would not be quite those that the bank had."""
    if old.is_tuned:
        _in_place(old, _completed(old, Recipe()), None, on_progress)


def rekey(old: Edition, encoder: "Encoder", on_progress: OnProgress) -> None:
    """Move to another projection and tuning of the same model. Stored states are kept."""
    with swapping(old.store.table) as swap:
        new = Edition.create(swap.emptied(), _completed(old, Recipe()), encoder=encoder)
        _move(old, new, swap, on_progress, None if old.keys_only else old)


def _completed(old: Edition, recipe: Recipe) -> Recipe:
    model, preset = recipe.model or old.model_name, recipe.preset or old.preset.name
    same_preset, layer, keys_only = preset == old.preset.name, recipe.layer, recipe.keys_only
    if layer is None and same_preset and model == old.model_name:
        layer = old.identity.layer
    if keys_only is None:
        keys_only = same_preset and old.keys_only
    device, trust = recipe.device or old.recipe.device, old.recipe.trust_remote_code
    known_as = None if recipe.model else (old.identity.name, old.identity.revision)
    return Recipe(model, layer, preset, keys_only, device, trust, known_as)


def _in_place(
    old: Edition, recipe: Recipe, tuned: "Encoder | None", on_progress: OnProgress
) -> None:
    """In a folder, a later run resumes an untuned one that was cut short."""
    with swapping(old.store.table) as swap:
        new = None
        with suppress(HfyError):
            if not tuned and (found := Edition.open(swap.draft, recipe)).is_made_by(recipe):
                new = found
        _move(old, new or Edition.create(swap.emptied(), recipe, encoder=tuned), swap, on_progress)


def _move(
    old: Edition, new: Edition, swap: Swap, on_progress: OnProgress, lender: Edition | None = None
) -> None:
    for _ in range(3):  # others may write meanwhile; little should be left for the last pass
        _catch_up(old, new, on_progress, lender)
    new.store.optimize()
    swap.finish(new.store.manifest, lambda: _catch_up(old, new, None, lender))


def _catch_up(
    old: Edition, new: Edition, on_progress: OnProgress, lender: Edition | None = None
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
