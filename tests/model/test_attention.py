import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as attention

from hfystore.model.attention import BlockedAttention, causal_attention


@pytest.mark.parametrize("tokens", [1, 64, 150])
@pytest.mark.parametrize(("shared_heads", "scale"), [(6, None), (2, 0.3)])
def test_blocks_equal_torch(tokens, shared_heads, scale):
    torch.manual_seed(0)
    query, (keys, values) = torch.randn(2, 6, tokens, 8), torch.randn(2, 2, shared_heads, tokens, 8)
    expected = attention(query, keys, values, is_causal=True, scale=scale, enable_gqa=True)
    torch.testing.assert_close(causal_attention(query, keys, values, scale), expected)


def test_a_mask_is_left_to_torch():
    torch.manual_seed(0)
    parts, mask = torch.randn(3, 1, 2, 70, 8), torch.rand(70, 70) < 0.5
    with BlockedAttention():
        found = attention(*parts, attn_mask=mask, is_causal=False)
    assert torch.equal(found, attention(*parts, attn_mask=mask))
