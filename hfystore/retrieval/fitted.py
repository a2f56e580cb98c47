"""Reading what was fitted for a bank: its projection and its weights. No model is needed."""

import hashlib

from safetensors import SafetensorError

from hfystore.errors import Damaged, StoreError, first_line
from hfystore.retrieval import projection as projections
from hfystore.retrieval.projection import Projection
from hfystore.settings import PAPER
from hfystore.store.token_store import TokenStore
from hfystore.weights import Weights


def load_projection(store: TokenStore) -> Projection | None:
    if not (files := projection_files(store)):
        return None
    try:
        return Projection.from_bytes(files[projections.FILE], store.device)
    except (SafetensorError, TypeError) as error:
        raise Damaged(
            f"cannot read {store.data}/{projections.FILE}: {first_line(error)}"
        ) from error


def projection_files(store: TokenStore) -> dict[str, bytes]:
    """By name. The paper preset has none."""
    about, path = store.manifest["bank"], f"{store.data}/{projections.FILE}"
    if about["preset"] == PAPER.name:
        return {}
    try:
        stored = store.data.read(projections.FILE)
    except OSError as error:
        store.table.check_usable(at_once=True)
        kind = Damaged if isinstance(error, FileNotFoundError) else StoreError
        raise kind(f"cannot read {path}: {first_line(error)}") from error
    if about.get("projection") not in (None, hashlib.sha256(stored).hexdigest()):
        raise Damaged(f"{path} does not match its checksum")
    return {projections.FILE: stored}


def load_weights(store: TokenStore, signature: str | None = None) -> Weights:
    try:
        has_embedder = "vector" in store.manifest["columns"]
        return Weights.of(store.manifest["bank"]["weights"], has_embedder, signature)
    except (LookupError, TypeError, AttributeError) as error:
        raise Damaged(f"the weights in {store.path}'s manifest are damaged: {error}") from error
