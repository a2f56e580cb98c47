"""Format 3: a bank's manifest names its sentence encoder, and holds all its fitted weights."""

from pathlib import Path
from typing import Any

_FORMAT_2_SHARES = [0.14, 0.18, 0.10, 0.116, 0.2146, 0.2494]


def apply(folder: Path, manifest: dict[str, Any]) -> dict[str, Any]:
    bank = manifest.get("bank")
    if bank is None or "weights" in bank:  # a store of plain vectors, or a new bank
        return manifest
    score: dict[str, Any] = {"shares": _FORMAT_2_SHARES}
    if bank.get("tuned"):
        score = _tuned(folder / manifest["data"] / "tuning.safetensors") or score
    return manifest | {"bank": bank | {"embedder": None, "weights": {"score": score}}}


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
