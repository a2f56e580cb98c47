"""Reading what was fitted for a bank: its projection and its weights. No model is needed."""

from safetensors import SafetensorError

from hfystore.errors import Damaged, StoreError, first_line
from hfystore.retrieval import projection as projections
from hfystore.retrieval.projection import Projection
from hfystore.settings import PAPER
from hfystore.store.token_store import TokenStore
from hfystore.weights import Weights


def load_projection(store: TokenStore) -> Projection | None:
    if store.manifest["bank"]["preset"] == PAPER.name:
        return None
    try:
        return Projection.from_bytes(store.data.read(projections.FILE), store.device)
    except (OSError, SafetensorError, TypeError) as error:
        store.table.check_usable(at_once=True)
        is_passing = isinstance(error, OSError) and not isinstance(error, FileNotFoundError)
        raise (StoreError if is_passing else Damaged)(
            f"cannot read {store.data}/{projections.FILE}: {first_line(error)}"
        ) from error


def load_weights(store: TokenStore, signature: str | None = None) -> Weights:
    try:
        has_embedder = "vector" in store.manifest["columns"]
        return Weights.of(store.manifest["bank"]["weights"], has_embedder, signature)
    except (LookupError, TypeError, AttributeError) as error:
        raise Damaged(f"the weights in {store.path}'s manifest are damaged: {error}") from error
