"""A copy of a bank that others are using. No model runs."""

from functools import partial

import numpy as np
import pyarrow as pa

from hfystore.retrieval.fitted import projection_files
from hfystore.store import manifest as manifests
from hfystore.store import sources
from hfystore.store.place import Place
from hfystore.store.snapshot import Snapshot
from hfystore.store.swapping import copying
from hfystore.store.token_store import TokenStore

_COMMIT_TOKENS = 1 << 18


def copy_bank(store: TokenStore, target: Place) -> None:
    """Each document is as it was at some moment of the copy. It appears whole or not at all."""
    with copying(store.place, target) as draft:
        about = {name: store.manifest[name] for name in ("columns", "bank")}
        manifests.create(draft, about, projection_files(store), False)
        whole = TokenStore(draft)
        for old in store.with_collections():
            new = whole.within(old.collection) if old.collection else whole
            sources.save(new, sources.Sources(), sources.load(old))
            for ids in old.table.read(_in_groups):
                if rows := old.table.read(partial(_rows, ids=ids, schema=new.table.schema)):
                    new.table.replace(ids, rows)
            new.update_index()


def _in_groups(snapshot: Snapshot) -> list[list[str]]:
    groups = snapshot.groups(np.arange(len(snapshot)), _COMMIT_TOKENS)
    return [snapshot.values("id", rows[snapshot.parts[rows] == 0]) for rows in groups]


def _rows(snapshot: Snapshot, ids: list[str], schema: pa.Schema) -> pa.Table | None:
    if not len(rows := snapshot.rows_of_ids(ids)):
        return None
    return snapshot.cells(rows, schema.names).select(schema.names).cast(schema)
