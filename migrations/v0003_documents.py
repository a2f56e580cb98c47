"""Format 3: documents have a time, a file and checksums; the manifest has embedder and weights."""

import hashlib
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import lance
import pyarrow as pa

_FORMAT_2_SHARES = [0.14, 0.18, 0.10, 0.116, 0.2146, 0.2494]
_RECORD_FILES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".tab")
_CHECKED = ("text", "keys", "states", "vector", "title", "metadata")
_ADDED = pa.schema(
    [
        ("updated", pa.int64()),
        ("file", pa.string()),
        ("stamp", pa.string()),
        ("given", pa.large_string()),
        ("parts", pa.int32()),
        *((f"{name}_crc", pa.uint32()) for name in _CHECKED),
    ]
)


def alter(address: str, options: dict[str, str] | None) -> None:
    """No row is rewritten. If another machine writes meanwhile, it starts again."""
    for attempts_left in reversed(range(8)):
        if "updated" in (table := lance.dataset(address, storage_options=options)).schema.names:
            break
        try:
            _add_columns(table)
        except (OSError, ValueError, RuntimeError) as error:
            if "Invalid range" in str(error):  # a file that was cut must not lock the rest away
                table.add_columns(_ADDED)
            elif not (attempts_left and "conflict" in str(error).lower()):
                raise


def _add_columns(table: lance.LanceDataset) -> None:
    if not table.count_rows():
        return table.add_columns(_ADDED)
    parts = Counter(table.to_table(["id"])["id"].to_pylist())
    # No time was kept, but no document is younger than the table's last write.
    written: Any = table.versions()[-1]["timestamp"]
    latest = int(written.timestamp() * 1e6)
    heads = table.scanner(
        ["id", "source", "hash", "metadata"], "part = 0", late_materialization=True
    )
    about = {
        row["id"]: _origin(row) | {"updated": latest, "parts": parts[row["id"]]}
        for batch in heads.to_batches()
        for row in batch.to_pylist()
    }

    @lance.batch_udf(_ADDED)
    def cells(batch: pa.RecordBatch) -> pa.RecordBatch:
        rows = [{} if row["part"] else about[row["id"]] for row in batch.to_pylist()]
        return pa.RecordBatch.from_pylist(rows, _ADDED)

    return table.add_columns(cells, read_columns=["id", "part"])


def _origin(row: dict[str, Any]) -> dict[str, Any]:
    """Behind a record's hash stood the metadata that its ingest gave. An empty stamp is unknown."""
    source, given = row["source"], (row["hash"] or "").partition(":")[2]
    if source == row["id"]:
        return {"file": source, "stamp": "", "given": row["metadata"]}
    if source and (given or source.lower().endswith(_RECORD_FILES) or not Path(source).suffix):
        return {"file": source, "stamp": "", "given": given or "{}"}
    return {}


def apply(folder: Path, manifest: dict[str, Any]) -> dict[str, Any]:
    bank = manifest.get("bank")
    if bank is None or "weights" in bank:  # a store of plain vectors, or a new bank
        return manifest
    score: dict[str, Any] = {"shares": _FORMAT_2_SHARES}
    if bank.get("tuned"):
        score = _tuned(folder / manifest["data"] / "tuning.safetensors") or score
    bank = bank | {"embedder": None, "weights": {"score": score}}
    with suppress(FileNotFoundError):
        projection = (folder / manifest["data"] / "projection.safetensors").read_bytes()
        bank["projection"] = hashlib.sha256(projection).hexdigest()
    return manifest | {"bank": bank}


def _tuned(file: Path) -> dict[str, Any] | None:
    from safetensors import SafetensorError
    from safetensors.numpy import load

    try:
        saved = {name: one.tolist() for name, one in load(file.read_bytes()).items()}
    except (FileNotFoundError, SafetensorError):  # the documents matter more than a tuning
        return None
    late, lexical = saved["late"], saved["lexical"]
    return {
        "shares": late[:3] + lexical[1:],
        "footprint": late[3:],
        "token_gains": saved.get("token_weights", []),
    }
