"""Format 2: the manifest names the folder of the data, so one write can swap all of it."""

from contextlib import suppress
from pathlib import Path
from typing import Any


def apply(folder: Path, manifest: dict[str, Any]) -> dict[str, Any]:
    with suppress(OSError):
        (folder / "index.zip").unlink()  # a cache, which format 1 can do without
    return manifest | {"data": "."}
