"""Moving a bank's documents to another model, embedder, layer or preset."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from hfystore.edition import Edition, Recipe
from hfystore.errors import Damaged, HfyError
from hfystore.settings import DEFAULT_EMBEDDER, GROUNDED, NO_EMBEDDER
from hfystore.store import catalog, sources
from hfystore.store.place import Place
from hfystore.store.swapping import Swap, copying, swapping
from hfystore.store.table import Table
from hfystore.writing.writer import Lender, OnProgress, Writer

if TYPE_CHECKING:
    from hfystore.retrieval.encoder import Encoder


def reencode(
    old: Edition, asked: Recipe, to: Place | None, on_progress: OnProgress
) -> Edition | None:
    """In place, or as a copy, which is returned.

    What the recipe leaves open stays as it is, where that can be; so does a tuning.
    """
    recipe = _completed(old, asked)
    kept, lender = _kept(old, recipe)
    if to is None:
        _in_place(old, recipe, kept, on_progress, lender)
        return None
    with copying(old.store.place, to) as draft:
        new = Edition.create(draft, recipe, encoder=kept, is_tuned=bool(kept and old.is_tuned))
        _catch_up(old, new, on_progress, lender, {})
    return Edition.open(to, recipe, new.loaded)


def _kept(old: Edition, recipe: Recipe) -> tuple["Encoder | None", Lender | None]:
    """The encoder, if it keeps the old projection; and the vectors that need not be made again."""
    from hfystore.retrieval.loading import with_embedder

    same = old.model_name, GROUNDED.name, old.identity.layer
    is_other_embedder = recipe.embedder != (old.recipe.embedder or old.embedder_name)
    is_same_model = old.preset is GROUNDED and (recipe.model, recipe.preset, recipe.layer) == same
    if not (is_same_model and (old.is_tuned or is_other_embedder)):
        return None, None
    try:
        encoder = old.without_embedder() if is_other_embedder else old.encoder
    except Damaged:  # then this is the repair
        return None, None
    encoder = replace(encoder, stores_states=not recipe.keys_only)
    if not is_other_embedder:
        return encoder, None
    encoder = with_embedder(encoder, str(recipe.embedder), old.is_tuned, recipe.trust_remote_code)
    return encoder, Lender(old, (encoder.codecs.keys() - {"vector"}) & _columns(old))


def _columns(edition: Edition) -> set[str]:
    return set(edition.store.manifest["columns"])


def untune(old: Edition, on_progress: OnProgress) -> None:
    """Keys made from stored states would not be quite those that the bank had."""
    if old.is_tuned:
        _in_place(old, _completed(old, Recipe(embedder=_own_embedder(old))), None, on_progress)


def rekey(old: Edition, encoder: "Encoder", on_progress: OnProgress) -> None:
    """Move to a tuned projection and weights of the same models. Only the keys are made again."""
    with swapping(old.store.table) as swap:
        recipe = _completed(old, Recipe(embedder=_own_embedder(old)))
        new = Edition.create(swap.emptied(), recipe, encoder=encoder, is_tuned=True)
        stale = set() if encoder.projection is old.encoder.projection else {"keys"}
        _move(old, new, swap, on_progress, Lender(old, _columns(old) - stale))


def _own_embedder(edition: Edition) -> str:
    return edition.recipe.embedder or edition.embedder_name or NO_EMBEDDER


def _completed(old: Edition, recipe: Recipe) -> Recipe:
    model, preset = recipe.model or old.model_name, recipe.preset or old.preset.name
    same_preset, layer, keys_only = preset == old.preset.name, recipe.layer, recipe.keys_only
    if layer is None and same_preset and model == old.model_name:
        layer = old.identity.layer
    if keys_only is None:
        keys_only = same_preset and old.keys_only
    device, trust = recipe.device or old.recipe.device, old.recipe.trust_remote_code
    known_as = None if recipe.model else (old.identity.name, old.identity.revision)
    held = (old.recipe.embedder or old.embedder_name) if same_preset else None
    embedder = recipe.embedder or held or (DEFAULT_EMBEDDER if preset == GROUNDED.name else None)
    return Recipe(model, layer, preset, keys_only, device, trust, known_as, embedder)


def _in_place(
    old: Edition,
    recipe: Recipe,
    kept: "Encoder | None",
    on_progress: OnProgress,
    lender: Lender | None = None,
) -> None:
    """In a folder, a later run resumes an untuned one that was cut short."""
    is_tuned = bool(kept and old.is_tuned)
    with swapping(old.store.table) as swap:
        new = None
        with suppress(HfyError):
            if not is_tuned and (found := Edition.open(swap.draft, recipe)).is_made_by(recipe):
                new, lender = found, None  # its projection may not be the lender's
        new = new or Edition.create(swap.emptied(), recipe, encoder=kept, is_tuned=is_tuned)
        _move(old, new, swap, on_progress, lender)


def _move(
    old: Edition, new: Edition, swap: Swap, on_progress: OnProgress, lender: Lender | None = None
) -> None:
    copied: dict[str | None, int] = {}
    for _ in range(3):  # others may write meanwhile; little should be left for the last pass
        _catch_up(old, new, on_progress, lender, copied)
    new.store.optimize()
    swap.finish(new.store.manifest, lambda: _catch_up(old, new, None, lender, copied))


def _catch_up(
    old: Edition,
    new: Edition,
    on_progress: OnProgress,
    lender: Lender | None,
    copied: dict[str | None, int],  # by collection: the version of its table that `new` has
) -> None:
    for store in old.store.with_collections():
        name, latest = store.collection, store.table.read(lambda seen: seen.fragments and seen)
        if latest and latest.damaged:
            raise Damaged(f"{latest.place} has a damaged file: run check first")
        target, version = new.within(name), latest.version if latest else 0
        sources.save(target.store, sources.load(target.store), sources.load(store))
        if copied.get(name) != version:
            own = lender and Lender(lender.edition.within(name), lender.columns)
            _copy_changes(store.table, target, on_progress, own)
            copied[name] = version


def _copy_changes(old: Table, new: Edition, on_progress: OnProgress, lender: Lender | None) -> None:
    columns = "id", "hash", "metadata", "updated", "file", "stamp", "given"
    wanted, held = (
        {id_: [own[:32], *rest] for id_, own, *rest in catalog.heads(table, *columns)}
        for table in (old, new.store.table)
    )
    changed = sorted(id_ for id_, version in wanted.items() if held.get(id_) != version)
    with Writer(new, on_progress if changed else None, lender) as writer:
        writer.progress.total_bytes = len(changed)
        for reader in catalog.in_turn(changed):
            for entry in old.read(reader):
                writer.put(entry, 1)
        writer.finish()
    new.store.delete(held.keys() - wanted.keys())
