"""Where tensors live, and in which number type."""

import os
from collections.abc import Sequence

import numpy as np
import torch

from hfystore.errors import InputError, first_line


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device; else CUDA when there is one; else the CPU."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).device  # with its index, which holds in every thread
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"device {name!r} cannot be used: {first_line(error)}") from error


def choose_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it, else float32. Hidden states overflow float16."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32


def uses_triton(device: torch.device) -> bool:
    """The kernels have not been run on a GPU, so they must be asked for."""
    return device.type == "cuda" and os.environ.get("HFYSTORE_TRITON") == "1"


def upload(
    arrays: Sequence[np.ndarray | Sequence[np.ndarray]], device: torch.device
) -> list[torch.Tensor]:
    """Send arrays to a device in one copy, without waiting for it. A list is joined on the way."""
    lists = [[array] if isinstance(array, np.ndarray) else array for array in arrays]
    sizes = [sum(part.nbytes for part in parts) for parts in lists]
    starts = np.cumsum([0, *(size + -size % 64 for size in sizes)]).tolist()
    staged = torch.empty(starts[-1], dtype=torch.uint8, pin_memory=device.type == "cuda")
    joined = []
    for parts, start, size in zip(lists, starts, sizes, strict=False):
        room = staged.numpy()[start : start + size].view(parts[0].dtype)
        joined.append(
            np.concatenate(parts, out=room.reshape(sum(map(len, parts)), *parts[0].shape[1:]))
        )
    sent = staged.to(device, non_blocking=True)
    return [
        sent[start : start + array.nbytes].view(getattr(torch, array.dtype.name)).view(array.shape)
        for array, start in zip(joined, starts, strict=False)
    ]
