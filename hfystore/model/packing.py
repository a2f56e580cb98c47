"""Linear layers with their weights laid out once for the CPU's matrix units.

Otherwise oneDNN rearranges each bfloat16 weight on every call, which for a question or a short
prompt takes about as long as the product itself. These are the operators that torch.compile uses.
"""

from functools import partial

import torch
from torch import Tensor, nn


def pack_linear_layers(module: nn.Module) -> None:
    if not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return
    for layer in module.modules():
        if (
            type(layer) is nn.Linear
            and layer.weight.is_cpu
            and layer.weight.dtype == torch.bfloat16
        ):
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, None)
            vars(layer)["forward"] = partial(_linear, packed, layer.bias)


def _linear(packed: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")
