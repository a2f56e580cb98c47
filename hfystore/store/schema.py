"""Which columns describe a document, and the checksums of a row. `migrations/` makes the table."""

import json
import zlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from hfystore.store.arrow import Row

# Stored once, on a document's first row.
DOCUMENT_COLUMNS = ("title", "source", "metadata", "updated", "file", "stamp", "given", "parts")

# Each checksum, and the cells that it covers.
CHECKSUMS = {
    "text_crc": ("text", "heading", "start", "page", "lead", "tokens", "spans", "terms", "counts"),
    "keys_crc": ("keys",),
    "states_crc": ("states",),
    "vector_crc": ("vector",),
    "title_crc": ("id", "title", "source"),
    "metadata_crc": ("metadata",),
}

# Format 3 added these. They read as null where an older table cannot be migrated.
LATER_COLUMNS = pa.schema(
    [
        ("updated", pa.int64()),
        ("file", pa.string()),
        ("stamp", pa.string()),
        ("given", pa.large_string()),
        ("parts", pa.int32()),
        *((name, pa.uint32()) for name in CHECKSUMS),
    ]
)


def checksum(cells: Sequence[object]) -> int:
    total = 0
    for cell in cells:
        if isinstance(cell, np.ndarray):
            total = zlib.crc32(cell.tobytes(), total)
        elif cell is not None:
            total = zlib.crc32(json.dumps(cell).encode(), total)
    return total


def checksums(row: Row) -> Row:
    return {name: checksum([row.get(one) for one in cells]) for name, cells in CHECKSUMS.items()}
