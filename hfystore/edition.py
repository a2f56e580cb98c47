"""A bank's data under one model: its store, its settings, and its encoder on first need."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from hfystore.errors import HfyError, Reencoded, StoreError
from hfystore.model.identity import EmbedderIdentity, Identity
from hfystore.records import CheckReport
from hfystore.settings import GROUNDED, NO_EMBEDDER, preset_named
from hfystore.store import sources
from hfystore.store.place import Place
from hfystore.store.swapping import remove_remains
from hfystore.store.token_store import TokenStore

if TYPE_CHECKING:
    from hfystore.retrieval.encoder import Encoder
    from hfystore.retrieval.retriever import Retriever

T = TypeVar("T")

_OPEN_COLLECTIONS = 32


@dataclass(frozen=True)
class Recipe:
    """What a caller asks of a bank. None leaves a setting open."""

    model: str | None = None
    layer: int | None = None
    preset: str | None = None
    keys_only: bool | None = None
    device: str | None = None
    trust_remote_code: bool = False
    known_as: tuple[str, str | None] | None = None  # the name and revision to record for the model
    embedder: str | None = None


class Edition:
    def __init__(self, store: TokenStore, recipe: Recipe, encoder: Encoder | None = None) -> None:
        if "bank" not in store.manifest:
            raise StoreError(f"{store.path} holds plain vectors: open it with TokenStore.open")
        try:
            about = store.manifest["bank"]
            self.preset = preset_named(about["preset"])
            self.identity = Identity(**about["model"] | {"prefix": tuple(about["model"]["prefix"])})
            # A bank of format 2 has no embedder, but unlike one with "none" it never chose so.
            embedder = about["embedder"]
            self.embedder = EmbedderIdentity(**embedder) if isinstance(embedder, dict) else None
            self.embedder_name: str | None = self.embedder.name if self.embedder else embedder
        except (HfyError, LookupError, TypeError) as error:
            raise StoreError(f"the manifest in {store.path} is damaged: {error}") from error
        self.store, self.recipe = store, recipe
        self.keys_only = self.preset is GROUNDED and "states" not in store.manifest["columns"]
        self.is_tuned = bool(about.get("tuned"))
        self.model_name = recipe.model or self.identity.name
        self.loaded = encoder
        self._loading = threading.Lock()
        self._whole: Edition | None = None  # if this is one collection of it
        self._collections = lru_cache(_OPEN_COLLECTIONS)(self._collection)

    @classmethod
    def open(cls, place: Place, recipe: Recipe, encoder: Encoder | None = None) -> Self:
        try:
            return cls(TokenStore(place, recipe.device), recipe, encoder)
        except Reencoded:
            return cls.open(place, recipe)

    @classmethod
    def create(
        cls,
        place: Place,
        recipe: Recipe,
        exist_ok: bool = False,
        encoder: Encoder | None = None,
        is_tuned: bool = False,
    ) -> Self:
        preset = preset_named(recipe.preset or GROUNDED.name)
        if not (exist_ok and place.has_store()):
            place.check_vacant()
            from hfystore.model.checkpoint import Checkpoint
            from hfystore.retrieval.loading import create_bank, new_encoder

            if encoder is None:
                name, revision = recipe.known_as or (None, None)
                pinned = revision if name == recipe.model else None
                trust, keys_only = recipe.trust_remote_code, bool(recipe.keys_only)
                model = Checkpoint(recipe.model or preset.model, pinned, trust)
                encoder = new_encoder(
                    model, recipe.layer, preset, recipe.device, keys_only, recipe.embedder, trust
                )
            is_ours = create_bank(place, encoder, preset, exist_ok, recipe.known_as, is_tuned)
            encoder = encoder if is_ours else None
        return cls.open(place, recipe, encoder).verified()

    def within(self, collection: str | None) -> Edition:
        """The same models over one collection's documents."""
        return self if collection is None else self._collections(collection)

    def _collection(self, name: str) -> Edition:
        own = Edition(self.store.within(name), self.recipe)
        own._whole = self
        return own

    def close(self) -> None:
        self.store.close()
        self._collections.cache_clear()
        self.loaded = None

    def successor(self) -> Edition:
        """What has replaced this one. It keeps other places of the models that are the same."""
        recipe = Recipe(device=self.recipe.device, trust_remote_code=self.recipe.trust_remote_code)
        new = Edition.open(self.store.place, recipe)
        model = self.recipe.model if new.identity.name == self.identity.name else None
        embedder = self.recipe.embedder if new.embedder_name == self.embedder_name else None
        return Edition(new.store, replace(recipe, model=model, embedder=embedder))

    def verified(self) -> Self:
        """Refuse a bank that is not as the recipe asks."""
        place, recipe = self.store.place, self.recipe
        if recipe.layer not in (None, self.identity.layer):
            raise self.identity.mismatch(place, f"layer {recipe.layer}")
        if recipe.preset not in (None, self.preset.name):
            raise StoreError(f"{place} has the preset {self.preset.name!r}, not {recipe.preset!r}")
        if recipe.keys_only not in (None, self.keys_only):
            kind = "holds keys only" if self.keys_only else "holds states too"
            raise StoreError(f"{place} {kind}; `hfystore reencode` changes that")
        if recipe.embedder and (recipe.embedder == NO_EMBEDDER) == bool(self.embedder):
            kind = f"the embedder {self.embedder.name}" if self.embedder else "no embedder"
            raise StoreError(f"{place} has {kind}; `hfystore reencode --embedder` changes that")
        is_other_embedder = recipe.embedder not in (None, NO_EMBEDDER, self.embedder_name)
        if self.model_name != self.identity.name or is_other_embedder:
            _ = self.encoder  # another name may be other weights
        return self

    def is_made_by(self, recipe: Recipe) -> bool:
        """Whether making a bank from `recipe` would give these very settings."""
        from hfystore.retrieval.loading import usual_layer

        model = self.verified().encoder.model
        layer = recipe.layer or usual_layer(model.depth, self.preset)
        return self.identity.layer == layer and not self.is_tuned and bool(self.embedder_name)

    @property
    def encoder(self) -> Encoder:
        """The model's lower layers, the embedder, and what was fitted for the bank."""
        if self._whole:
            return self._whole.encoder
        self.store.table.check_usable()
        with self._loading:
            if self.loaded is None:
                from hfystore.retrieval.loading import load_own_embedder

                encoder, trust = self.without_embedder(), self.recipe.trust_remote_code
                if self.embedder:
                    own = load_own_embedder(self.store, self.embedder, self.recipe.embedder, trust)
                    encoder = replace(encoder, embedder=own)
                self.loaded = encoder
            return self.loaded

    def without_embedder(self) -> Encoder:
        """It serves to replace an embedder, also one that can no longer be loaded."""
        from hfystore.retrieval.loading import load_model

        if loaded := self.loaded:
            return replace(loaded, embedder=None)
        trust = self.recipe.trust_remote_code
        return load_model(self.store, self.identity, self.recipe.model, trust)

    @property
    def retriever(self) -> Retriever:
        from hfystore.retrieval.retriever import Retriever

        return Retriever(self.store, self.encoder)

    def optimize(self) -> None:
        for store in self.store.with_collections():
            store.optimize()
        remove_remains(self.store.place)

    def info(self) -> dict[str, Any]:
        model = self.identity
        about = {"model": model.name, "revision": model.revision, "layer": model.layer}
        about["embedder"] = self.embedder_name or NO_EMBEDDER
        kind = {"preset": self.preset.name, "keys_only": self.keys_only, "tuned": self.is_tuned}
        return self.store.info() | about | kind

    def check(self) -> CheckReport:
        from hfystore.retrieval.fitted import load_projection, load_weights

        report = CheckReport()
        for store in self.store.with_collections():
            own, prefix = store.check(), f"in {store.collection!r}: " * bool(store.collection)
            own.faults += _fault_of(partial(sources.load, store))
            report.faults += [prefix + one for one in own.faults]
            report.repaired += [prefix + one for one in own.repaired]
        for load in (load_projection, load_weights):
            repair = "; `hfystore reencode` repairs that, untuned"
            report.faults += [one + repair for one in _fault_of(partial(load, self.store))]
        # A model on the hub is pinned to a revision, but a folder's files may change.
        if (config := Path(self.model_name, "config.json")).is_absolute() and config.is_file():
            is_copy = self.model_name != self.identity.name
            report.faults += _fault_of(
                lambda: self.identity.check_config(json.loads(config.read_bytes()), is_copy)
            )
        return report


def _fault_of(verify: Callable[[], object]) -> list[str]:
    try:
        verify()
    except Reencoded:
        raise
    except (HfyError, ValueError) as error:
        return [str(error)]
    return []


class Follower:
    """Holds a bank's present edition, also after another process has re-encoded it."""

    def __init__(self, edition: Edition) -> None:
        self._edition, self._moving = edition, threading.Lock()

    def now(self) -> Edition:
        try:
            (known := self._edition).store.table.check_usable()
        except Reencoded:
            with self._moving:
                if self._edition is known:
                    self._edition = known.successor()
        return self._edition

    def run(self, call: Callable[[Edition], T]) -> T:
        """And again, if the edition is replaced meanwhile."""
        while True:
            with suppress(Reencoded):
                return call(self.now())

    def close(self) -> None:
        self._edition.close()
