"""Timing calls and printing figures. Needs only torch."""

import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any

import torch


def timed(call: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    result = call(*arguments, **options)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - began, result


def race(calls: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Each call's median seconds. They take turns, after a round that does not count."""
    times = [[timed(call)[0] for call in calls.values()] for _ in range(rounds + 1)]
    return dict(zip(calls, map(median, zip(*times[1:], strict=True)), strict=True))


def print_machine() -> None:
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    cpu = torch.cpu.get_capabilities().get("cpu_name")
    print(f"{cpu}, {torch.get_num_threads()} threads, {gpu}", flush=True)


def print_row(name: str, figures: Mapping[str, Any]) -> None:
    def spelled(value: Any) -> str:
        if isinstance(value, list):
            return "{:.3f} ({:.3f}-{:.3f})".format(*value)
        return f"{value:.3f}" if isinstance(value, float) else str(value)

    print(f"{name:34}", "  ".join(f"{key} {spelled(v)}" for key, v in figures.items()), flush=True)
