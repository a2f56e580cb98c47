"""Reading what was fitted for a bank: its projection and its tuning. No model is needed."""

from collections.abc import Callable
from typing import TypeVar

from safetensors import SafetensorError

from hfystore.errors import Damaged, StoreError, first_line
from hfystore.retrieval import projection as projections
from hfystore.retrieval import tuning as tunings
from hfystore.retrieval.projection import Projection
from hfystore.retrieval.tuning import UNTUNED, Tuning
from hfystore.settings import PAPER
from hfystore.store.token_store import TokenStore

T = TypeVar("T")


def load_projection(store: TokenStore) -> Projection | None:
    if store.manifest["bank"]["preset"] == PAPER.name:
        return None
    return _load(store, projections.FILE, lambda data: Projection.from_bytes(data, store.device))


def load_tuning(store: TokenStore) -> Tuning:
    is_tuned = store.manifest["bank"].get("tuned")
    return _load(store, tunings.FILE, Tuning.from_bytes) if is_tuned else UNTUNED


def _load(store: TokenStore, name: str, parse: Callable[[bytes], T]) -> T:
    try:
        return parse(store.data.read(name))
    except (OSError, SafetensorError, TypeError) as error:
        store.table.check_usable(at_once=True)
        is_passing = isinstance(error, OSError) and not isinstance(error, FileNotFoundError)
        raise (StoreError if is_passing else Damaged)(
            f"cannot read {store.data}/{name}: {first_line(error)}"
        ) from error
