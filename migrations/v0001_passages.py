"""Format 1: one table, with a row for each passage."""

import shutil
from pathlib import Path
from typing import Any

import lancedb
import pyarrow as pa


def apply(folder: Path, manifest: dict[str, Any]) -> dict[str, Any]:
    primary = {"lance-schema:unenforced-primary-key": "true"}
    codes = {
        name: pa.large_list(pa.binary(column["bytes"]))
        for name, column in manifest["columns"].items()
    }
    schema = pa.schema(
        [
            pa.field("id", pa.string(), nullable=False, metadata=primary),
            pa.field("part", pa.int32(), nullable=False, metadata=primary),
            ("uid", pa.int64()),
            ("length", pa.int32()),
            ("lead", pa.int32()),
            ("hash", pa.string()),
            ("source", pa.string()),
            ("title", pa.large_string()),
            ("metadata", pa.large_string()),
            ("text", pa.large_string()),
            ("start", pa.int64()),
            ("heading", pa.string()),
            ("page", pa.int32()),
            ("tokens", pa.large_list(pa.int32())),
            ("spans", pa.large_list(pa.list_(pa.int32(), 2))),
            ("terms", pa.large_list(pa.uint32())),
            ("counts", pa.large_list(pa.uint8())),
            *codes.items(),
        ]
    )
    shutil.rmtree(folder / "passages.lance", ignore_errors=True)  # of a creation that was cut short
    database = lancedb.connect(folder, storage_options={"new_table_data_storage_version": "2.2"})
    database.create_table("passages", schema=schema)
    return manifest | {"table": "passages"}
