"""Late-interaction search over token vectors that the caller brings."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from hfystore import times
from hfystore.errors import InputError, StoreError, check_count, first_line
from hfystore.records import CheckReport, Match
from hfystore.settings import LARGEST_K
from hfystore.store import catalog
from hfystore.store import manifest as manifests
from hfystore.store.arrow import Row, to_table
from hfystore.store.collections import folder_of, names_in
from hfystore.store.filters import Where
from hfystore.store.place import Place, locate
from hfystore.store.schema import checksums
from hfystore.store.snapshot import Snapshot
from hfystore.store.table import Table
from hfystore.values import check_ids, check_metadata

if TYPE_CHECKING:
    import torch

    from hfystore.store.codecs import Codec
    from hfystore.store.sentence_vectors import VectorSnapshot
    from hfystore.store.view import View
    from hfystore.store.views import Views

T = TypeVar("T")

_KEY_CODECS = ("int8", "int4", "float32")
_INDEX_FOLDERS = {"keys": "index", "vector": "index-of-vectors"}


class TokenStore:
    """Ragged token vectors on disk, ranked by MaxSim. torch and FAISS load on first need.

    >>> store = TokenStore.create(folder / "vectors", dim=2)
    >>> store.add(["east", "north"], [[[1, 0]], [[0, 1], [-1, 0]]])
    ['east', 'north']
    >>> [(match.id, round(match.score, 2)) for match in store.search([[0, 2]], k=1)]
    [('north', 1.0)]
    """

    def __init__(
        self, place: Place, device: str | None = None, within: tuple[Self, str] | None = None
    ) -> None:
        """`within` is another store and a name: this one is then that collection of it."""
        self.collection = within[1] if within else None
        self.place, self.path = place, place.path
        self.manifest: manifests.Manifest = (
            within[0].manifest if within else manifests.current(place)
        )
        self.data = place / self.manifest["data"]
        self._folder = self.manifest["data"] + (f"/{folder_of(within[1])}" if within else "")
        self.folder = self.data / folder_of(within[1]) if within else self.data  # of its own files
        self.dim: int = self.manifest["columns"]["keys"]["dim"]
        schema = within[0].table.schema if within else None
        self.table: Table = Table(place, self.manifest, self.folder, schema)
        self._unindexed = 0  # tokens that were written here since the index was last seen to
        self._device = device
        self._indexes: dict[str, Views] = {}  # by column
        self._vectors: VectorSnapshot | None = None
        self._starting = threading.Lock()

    @classmethod
    def create(
        cls,
        path: str | os.PathLike[str],
        dim: int,
        *,
        codec: str = "int8",
        device: str | None = None,
        exist_ok: bool = False,
    ) -> Self:
        """`codec` is "int8", "int4" (for whitened vectors) or "float32"."""
        from hfystore.device import choose_device
        from hfystore.store.codecs import CODECS

        if codec not in _KEY_CODECS:
            raise InputError(f"codec must be one of {', '.join(_KEY_CODECS)}, not {codec!r}")
        keys = CODECS[codec](check_count("dim", dim, 1, 65536))
        choose_device(device)
        manifests.create(locate(path), {"columns": {"keys": keys.describe()}}, {}, exist_ok)
        store = cls.open(path, device=device)
        if store.dim != dim:
            raise StoreError(f"{store.path} holds vectors of {store.dim} dimensions, not {dim}")
        return store

    @classmethod
    def open(cls, path: str | os.PathLike[str], *, device: str | None = None) -> Self:
        store = cls(locate(path), device)
        if "bank" in store.manifest:
            raise StoreError(f"{store.path} is a bank of texts: open it with Bank.open")
        return store

    def add(
        self,
        ids: Iterable[str],
        matrices: Iterable[Any],
        metadata: Iterable[Mapping[str, Any] | None] | None = None,
    ) -> list[str]:
        """Store or replace one matrix, tokens x dim, under each id, all in one commit."""
        from hfystore.store.vectors import encode_matrices

        ids, matrices = check_ids(ids), list(matrices)
        if metadata is None or isinstance(metadata, Mapping):
            metadata = [metadata] * len(ids)
        about = [catalog.dump_metadata(check_metadata(item)) for item in metadata]
        if not len(ids) == len(matrices) == len(about):
            raise InputError(f"{len(ids)} ids, {len(matrices)} matrices, {len(about)} of metadata")
        rows: dict[str, Row] = {}
        encoded = encode_matrices(ids, matrices, self.codec("keys"))
        for id_, keys, text in zip(ids, encoded, about, strict=True):
            row = {"id": id_, "part": 0, "uid": catalog.make_uid(id_, keys.data), "keys": keys}
            row |= {"length": len(keys), "lead": 0, "metadata": text, "updated": times.now()}
            rows[id_] = row | checksums(row)
        if rows:
            self.table.replace(rows, to_table(list(rows.values()), self.table.schema))
            self.note_written(sum(row["length"] for row in rows.values()))
        return ids

    def search(
        self,
        query: Any,
        k: int = 10,
        weights: Any = None,
        where: Where | None = None,
        exact: bool = False,
        *,
        effort: float = 1.0,
    ) -> list[Match]:
        """The `k` best by the weighted mean, over query rows, of the best cosine.

        `exact` scans everything. Otherwise `effort` scales how far FAISS looks and how many
        candidates are scored exactly.
        """
        return self.search_many([query], k, [weights], where, exact, effort=effort)[0]

    def search_many(
        self,
        queries: Iterable[Any],
        k: int = 10,
        weights: Iterable[Any] | None = None,
        where: Where | None = None,
        exact: bool = False,
        *,
        effort: float = 1.0,
    ) -> list[list[Match]]:
        """As `search`, for each query with its weights, on all cores."""
        from hfystore.store.searching import check_probes, search_all

        check_count("k", k, 1, LARGEST_K)
        if not isinstance(effort, int | float) or not 0 < effort <= 1e6:
            raise InputError(f"effort must be above 0 and at most a million, not {effort!r}")
        probes = check_probes(queries, weights, self.codec("keys"), self.device)
        return self.read(lambda view: search_all(view, probes, k, where, None if exact else effort))

    def get(self, ids: Iterable[str]) -> list[torch.Tensor]:
        """The matrices as the codec kept them, in the order given. Unknown ids are left out."""
        ids = check_ids(ids)
        rows = self.table.read(lambda seen: seen.take(seen.rows_of_ids(ids), ["id", "keys"]))
        found = {row["id"]: row["keys"] for row in rows}
        return [self.codec("keys").decode(found[id_]) for id_ in ids if id_ in found]

    def delete(self, ids: Iterable[str] | None = None, where: Where | None = None) -> int:
        """Returns how many were deleted."""
        return catalog.delete_documents(self.table, None if ids is None else check_ids(ids), where)

    def clear(self) -> int:
        """Delete everything."""
        return self.table.clear()

    def info(self) -> dict[str, Any]:
        counts = self.table.read(
            lambda seen: {
                "documents": len(seen.heads),
                "passages": len(seen),
                "tokens": seen.tokens,
            }
        )
        codecs = {name: column["codec"] for name, column in self.manifest["columns"].items()}
        about = {"path": str(self.path), "format": self.manifest["format"], "codecs": codecs}
        return about | counts | {"bytes": (self.folder if self.collection else self.place).size()}

    def optimize(self) -> None:
        """Compact the table, remove what was deleted from the disk, and index every row."""
        with self.table.locked():
            self.table.compact()
            for views, snapshot in self._indexed(self.table.latest()):
                views.optimize(snapshot)

    def check(self) -> CheckReport:
        """Read the whole table and the index. A faulty index is built again."""
        from hfystore.store.checking import table_faults

        try:
            faults = self.table.read(lambda snapshot: list(table_faults(snapshot, self._codecs)))
        except (StoreError, OSError, ValueError) as error:
            self.table.check_usable()
            return CheckReport(faults=[first_line(error)])
        return CheckReport(faults, [] if faults else self.table.read(self._repair))

    def close(self) -> None:
        self._indexes, self._vectors = {}, None
        self.table.close()

    def __len__(self) -> int:
        return self.table.read(lambda snapshot: len(snapshot.heads))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # What `Bank` builds on.

    @cached_property
    def device(self) -> torch.device:
        from hfystore.device import choose_device

        return choose_device(self._device)

    def codec(self, column: str) -> Codec:
        return self._codecs[column]

    def read(self, reader: Callable[[View], T]) -> T:
        """Run `reader` on a searchable view of the newest version."""
        return self.table.read(lambda snapshot: reader(self._index("keys").of(snapshot)))

    def vector_view(self, snapshot: Snapshot) -> View:
        """A searchable view of that version's sentence vectors."""
        return self._index("vector").of(self._as_vectors(snapshot))

    def note_written(self, tokens: int) -> None:
        """Even to look at the index takes time in proportion to the store, so small writes wait."""
        from hfystore.store.view import is_worth_indexing

        self._unindexed += tokens
        if is_worth_indexing(self._unindexed):
            self.update_index()

    def is_empty(self) -> bool:
        """Quicker than `len`, as it reads no row."""
        return not self.table.read(lambda snapshot: snapshot.dataset.count_rows())

    def within(self, collection: str) -> Self:
        return type(self)(self.place, self._device, (self, collection))

    def with_collections(self) -> Iterator[Self]:
        """This store, then each collection that has ever been written to, unless it is one."""
        yield self
        if self.collection is None:
            yield from map(self.within, names_in(self.data))

    def update_index(self) -> None:
        """Do now the indexing that would otherwise fall to the next search."""
        self._unindexed = 0
        self.table.read(lambda seen: [views.of(own) for views, own in self._indexed(seen)])

    @cached_property
    def _codecs(self) -> dict[str, Codec]:
        from hfystore.store.codecs import codec_of

        with suppress(LookupError, TypeError, AttributeError):
            codecs = {name: codec_of(column) for name, column in self.manifest["columns"].items()}
            widths = (self.table.schema.field(name).type.value_type.byte_width for name in codecs)
            if [codec.width for codec in codecs.values()] == list(widths):  # the kernels trust this
                return codecs
        raise StoreError(f"the manifest in {self.path} does not describe its table")

    def _index(self, column: str) -> Views:
        with self._starting:
            if column not in self._indexes:
                from hfystore.store.views import Views

                shelf = partial(self.place.shelf, self._folder, _INDEX_FOLDERS[column])
                self._indexes[column] = Views(shelf, self.codec(column), self.device)
            return self._indexes[column]

    def _indexed(self, snapshot: Snapshot) -> Iterator[tuple[Views, Snapshot]]:
        """Each index, with the version as it sees it."""
        yield self._index("keys"), snapshot
        if "vector" in self.manifest["columns"]:
            yield self._index("vector"), self._as_vectors(snapshot)

    def _as_vectors(self, snapshot: Snapshot) -> VectorSnapshot:
        from hfystore.store.sentence_vectors import VectorSnapshot

        if (vectors := self._vectors) is None or vectors.table is not snapshot:
            vectors = self._vectors = VectorSnapshot(snapshot)
        return vectors

    def _repair(self, snapshot: Snapshot) -> list[str]:
        return [fault for views, own in self._indexed(snapshot) for fault in views.repair(own)]
