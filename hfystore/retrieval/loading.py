"""Making a bank for a model, and loading the model of a bank."""

import hashlib
import threading
from dataclasses import asdict, replace
from typing import Any
from weakref import WeakValueDictionary

import torch

from hfystore.errors import InputError, ModelError
from hfystore.model.checkpoint import Checkpoint
from hfystore.model.embedder import Embedder
from hfystore.model.identity import EmbedderIdentity, Identity
from hfystore.model.language_model import LanguageModel
from hfystore.model.source import Source
from hfystore.retrieval import projection as projections
from hfystore.retrieval.encoder import Encoder
from hfystore.retrieval.fitted import load_projection, load_weights
from hfystore.retrieval.projection import Projection
from hfystore.settings import DEFAULT_EMBEDDER, NO_EMBEDDER, PAPER, Preset
from hfystore.store import manifest as manifests
from hfystore.store.place import Place
from hfystore.store.token_store import TokenStore
from hfystore.weights import Weights

_hub_embedders: WeakValueDictionary[Any, Embedder] = WeakValueDictionary()  # banks share them
_loading = threading.Lock()


def usual_layer(depth: int, preset: Preset) -> int:
    return min(preset.layer, max(1, depth // 2))


def new_encoder(
    checkpoint: Checkpoint,
    layer: int | None,
    preset: Preset,
    device: str | None,
    keys_only: bool,
    embedder: str | None,
    trust: bool,
) -> Encoder:
    layer = usual_layer(checkpoint.depth, preset) if layer is None else layer
    if preset is PAPER:
        if keys_only:
            raise InputError("under the paper preset the keys are the states: leave out keys_only")
        if embedder not in (None, NO_EMBEDDER):
            raise InputError("the paper preset has one model: leave out embedder")
        model = LanguageModel(checkpoint, layer, prefix=(), device=device)
        return Encoder(model, None, Weights.of({}, False, None))
    model = LanguageModel(checkpoint, layer, device=device)
    helper = load_embedder(embedder or DEFAULT_EMBEDDER, None, model.device, trust)
    weights = Weights.of({}, helper is not None, model.signature)
    return Encoder(model, Projection.fit(model), weights, helper, stores_states=not keys_only)


def with_embedder(encoder: Encoder, name: str, is_tuned: bool, trust: bool) -> Encoder:
    """The same model and projection. Of the weights, only a tuned score is kept."""
    helper = load_embedder(name, None, encoder.model.device, trust)
    weights = Weights.of({}, helper is not None, encoder.model.signature)
    if is_tuned:
        kept = replace(encoder.weights.score, meaning=weights.score.meaning)
        weights = replace(weights, score=kept)
    return replace(encoder, embedder=helper, weights=weights)


def load_embedder(
    name: str, revision: str | None, device: torch.device, trust: bool
) -> Embedder | None:
    if name == NO_EMBEDDER:
        return None
    source = Source(name, revision, trust)
    if source.revision is None:  # a folder's files may change
        return Embedder(source, device)
    with _loading:
        key = name, source.revision, device, trust
        helper = _hub_embedders[key] = _hub_embedders.get(key) or Embedder(source, device)
    return helper


def create_bank(
    place: Place,
    encoder: Encoder,
    preset: Preset,
    exist_ok: bool,
    known_as: tuple[str, str | None] | None,
    is_tuned: bool,
) -> bool:
    """False if another process made the bank first."""
    model = asdict(encoder.model.identity)
    if known_as:
        model["name"], model["revision"] = known_as
    about: dict[str, Any] = {"preset": preset.name, "model": model, "tuned": is_tuned}
    about["embedder"] = asdict(encoder.embedder.identity) if encoder.embedder else NO_EMBEDDER
    about["weights"] = asdict(encoder.weights)
    columns = {column: codec.describe() for column, codec in encoder.codecs.items()}
    files = {projections.FILE: encoder.projection.to_bytes()} if encoder.projection else {}
    about["projection"] = hashlib.sha256(files[projections.FILE]).hexdigest() if files else None
    return manifests.create(place, {"columns": columns, "bank": about}, files, exist_ok)


def load_model(store: TokenStore, identity: Identity, name: str | None, trust: bool) -> Encoder:
    """A bank's encoder but for its embedder. A model that would give other states is refused."""
    elsewhere = name not in (None, identity.name)
    checkpoint = Checkpoint(name or identity.name, None if elsewhere else identity.revision, trust)
    if checkpoint.depth <= identity.layer:
        raise identity.mismatch(store.path, f"{checkpoint.name} with {checkpoint.depth} layers")
    model = LanguageModel(checkpoint, identity.layer, prefix=identity.prefix, device=store.device)
    if not identity.accepts(model.identity):
        raise identity.mismatch(store.path, str(model.identity))
    identity.check_config(model.identity.config, elsewhere)
    weights, has_states = (
        load_weights(store, model.signature),
        "states" in store.manifest["columns"],
    )
    return Encoder(model, load_projection(store), weights, None, has_states)


def load_own_embedder(
    store: TokenStore, identity: EmbedderIdentity, name: str | None, trust: bool
) -> Embedder:
    """From `name` if given. One that would give other vectors is refused."""
    revision = identity.revision if name in (None, identity.name) else None
    helper = load_embedder(name or identity.name, revision, store.device, trust)
    is_same = helper and helper.width == store.codec("vector").dim
    if not (helper and is_same and identity.accepts(helper.identity)):
        raise ModelError(
            f"{store.path} holds the vectors of {identity.name}, and {name or 'it'} gives others; "
            "`hfystore reencode --embedder` moves a bank to another"
        )
    return helper
