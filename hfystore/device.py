"""Where tensors live, and in which number type."""

import torch

from hfystore.errors import InputError, first_line


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device; else CUDA when there is one; else the CPU."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"device {name!r} cannot be used: {first_line(error)}") from error


def choose_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it, else float32. Hidden states overflow float16."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32
