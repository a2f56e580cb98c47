"""Reading a whole table, to find what does not fit together."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfystore.errors import Damaged
from hfystore.store.arrow import Row, to_rows
from hfystore.store.catalog import make_uid
from hfystore.store.codecs import Codec
from hfystore.store.schema import DOCUMENT_COLUMNS, checksums
from hfystore.store.snapshot import Snapshot
from hfystore.values import load_metadata

_MOST_REPEATS = 1 << 24  # a repeated passage's count is in the low bits of its uid


def table_faults(snapshot: Snapshot, codecs: Mapping[str, Codec]) -> Iterator[str]:
    if snapshot.damaged:
        yield _damaged_files(snapshot)
    else:
        snapshot.dataset.validate()
    if len(np.unique(snapshot.uids)) < len(snapshot):
        yield "two passages have one uid"
    places = pa.table({name: snapshot.column(name) for name in ("id", "part")})
    order = pc.sort_indices(places, [("id", "ascending"), ("part", "ascending")]).to_numpy()
    previous: Row = {"id": None}
    of_passage = [name for name in snapshot.names if name not in DOCUMENT_COLUMNS]
    for group, cells in snapshot.batches(order.astype(np.int64), of_passage):
        rows = to_rows(cells)
        heads = np.flatnonzero(snapshot.parts[group] == 0)
        for n, about in zip(heads, snapshot.take(group[heads], DOCUMENT_COLUMNS), strict=True):
            rows[n] |= about
        for row in rows:
            if fault := _gap(previous, row) or _wrong_checksums(row) or _damage(row, codecs):
                yield f"{row['id']!r}, passage {row['part']}: {fault}"
            previous = row


def _damaged_files(snapshot: Snapshot) -> str:
    names = [file.path for one in snapshot.damaged for file in one.stored.data_files()]
    return (
        f"damaged in {snapshot.place}/data: {', '.join(names)}, with "
        f"{sum(one.count for one in snapshot.damaged):,} passages; put a sound copy back, or run "
        "optimize to give their documents up, and ingest them again"
    )


def _wrong_checksums(row: Row) -> str | None:
    """Rows from before format 3 have none."""
    wrong = [name for name, found in checksums(row).items() if row.get(name) not in (None, found)]
    if wrong:
        return f"wrong checksum of its {' and '.join(name.removesuffix('_crc') for name in wrong)}"
    try:
        load_metadata(row.get("metadata", "{}"), row["id"])
    except Damaged:
        return "its metadata is not JSON"
    return None


def _gap(previous: Row, row: Row) -> str | None:
    if row["id"] != previous["id"]:
        return "the passages before it are missing" if row["part"] or row["start"] else None
    end = previous["start"] + len(previous["text"]) if previous["text"] is not None else None
    if (row["part"], row["start"]) != (previous["part"] + 1, end):
        return "it does not follow the passage before it"
    return "it is of another version" if row["hash"][:32] != previous["hash"][:32] else None


def _damage(row: Row, codecs: Mapping[str, Codec]) -> str | None:
    is_text = row["text"] is not None
    by_token = (codecs.keys() - {"vector"}) | ({"tokens", "spans"} if is_text else set())
    has_one_vector = "vector" not in row or len(row["vector"]) == 1
    if {len(row[name]) for name in by_token} != {row["length"]} or not has_one_vector:
        return "its columns differ in length"
    hashed = (row["tokens"], row["terms"]) if is_text else (row["keys"],)
    if row["uid"] ^ make_uid(row["id"], *(part.data for part in hashed)) >= _MOST_REPEATS:
        return "its content does not match its hash"
    if len(row["terms"]) != len(row["counts"]) or row["spans"].max(initial=0) > len(
        row["text"] or ""
    ):
        return "its terms or spans do not fit its text"
    if not all(codec.is_finite(row[name]) for name, codec in codecs.items()):
        return "its vectors hold NaN or infinity"
    return None
