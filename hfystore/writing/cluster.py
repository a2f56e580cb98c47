"""Reaching a Ray cluster, and sharing it out."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")

import ray
from ray.exceptions import RayError

from hfystore.errors import HfyError, InputError, first_line

_WORKER_BYTES = 2 << 30  # of a node's memory, for the default models


@contextmanager
def connected(address: str) -> Iterator[None]:
    """A connection that the caller's program has made is used as it is."""
    if ray.is_initialized():
        yield
        return
    if not isinstance(address, str) or not address or "://" in address:
        raise InputError(f"ray must be 'local', 'auto' or the head's HOST:PORT, not {address!r}")
    options: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
    if address == "local":
        options["include_dashboard"] = False
    try:
        ray.init(address, **options)
    except (OSError, ValueError, RuntimeError, RayError) as error:
        raise HfyError(f"cannot reach Ray at {address}: {first_line(error)}") from error
    try:
        yield
    finally:
        ray.shutdown()


def share_out(device: str | None, workers: int | None) -> tuple[int, int]:
    """How many workers there are, and the GPUs of each. Each has one core."""
    held = ray.cluster_resources()
    gpus = int(device != "cpu" and held.get("GPU", 0) >= 1)
    room = int(min(held.get("CPU", 0), held["GPU"]) if gpus else held.get("CPU", 0))
    if (workers or 1) > room:
        raise InputError(f"the cluster has room for {room} workers, not {workers or 1}")
    return workers or max(1, min(room, int(held.get("memory", 0)) // _WORKER_BYTES)), gpus
