"""Making a bank for a model, and loading the model of a bank."""

from dataclasses import asdict

from hfystore.errors import InputError
from hfystore.model.checkpoint import Checkpoint
from hfystore.model.identity import Identity
from hfystore.model.language_model import LanguageModel
from hfystore.retrieval import projection as projections
from hfystore.retrieval import tuning as tunings
from hfystore.retrieval.encoder import Encoder
from hfystore.retrieval.fitted import load_projection, load_tuning
from hfystore.retrieval.projection import Projection
from hfystore.retrieval.tuning import UNTUNED
from hfystore.settings import PAPER, Preset
from hfystore.store import manifest as manifests
from hfystore.store.codecs import Float32, Int4
from hfystore.store.place import Place
from hfystore.store.token_store import TokenStore


def usual_layer(depth: int, preset: Preset) -> int:
    return min(preset.layer, max(1, depth // 2))


def new_encoder(
    checkpoint: Checkpoint,
    layer: int | None,
    preset: Preset,
    device: str | None,
    keys_only: bool = False,
) -> Encoder:
    layer = usual_layer(checkpoint.depth, preset) if layer is None else layer
    if preset is PAPER:
        if keys_only:
            raise InputError("under the paper preset the keys are the states: leave out keys_only")
        model = LanguageModel(checkpoint, layer, prefix=(), device=device)
        return Encoder(model, None, {"keys": Float32(checkpoint.width)})
    model = LanguageModel(checkpoint, layer, device=device)
    projection = Projection.fit(model)
    keys = Int4(projection.whitening.shape[1])
    return Encoder(model, projection, {"keys": keys}).storing(states=not keys_only)


def create_bank(
    place: Place,
    encoder: Encoder,
    preset: Preset,
    exist_ok: bool,
    known_as: tuple[str, str | None] | None,
) -> bool:
    """False if another process made the bank first."""
    model = asdict(encoder.model.identity)
    if known_as:
        model["name"], model["revision"] = known_as
    manifest: manifests.Manifest = {
        "bank": {"preset": preset.name, "model": model},
        "columns": {column: codec.describe() for column, codec in encoder.codecs.items()},
    }
    files = {projections.FILE: encoder.projection.to_bytes()} if encoder.projection else {}
    if encoder.tuning is not UNTUNED:
        files[tunings.FILE], manifest["bank"]["tuned"] = encoder.tuning.to_bytes(), True
    return manifests.create(place, manifest, files, exist_ok)


def load_encoder(store: TokenStore, identity: Identity, name: str | None, trust: bool) -> Encoder:
    """The bank's model, from `name` if given. One that would give other states is refused."""
    elsewhere = name not in (None, identity.name)
    checkpoint = Checkpoint(name or identity.name, None if elsewhere else identity.revision, trust)
    if checkpoint.depth <= identity.layer:
        raise identity.mismatch(store.path, f"{checkpoint.name} with {checkpoint.depth} layers")
    model = LanguageModel(checkpoint, identity.layer, prefix=identity.prefix, device=store.device)
    if not identity.accepts(model.identity):
        raise identity.mismatch(store.path, str(model.identity))
    codecs = {column: store.codec(column) for column in store.manifest["columns"]}
    return Encoder(model, load_projection(store), codecs, load_tuning(store))
