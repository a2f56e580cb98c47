import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from hfystore.hopfield import Ragged, cosines
from hfystore.hopfield.similarity import profile
from hfystore.store.codecs import CODECS, Float32, Int4, Int4Groups, Int8
from hfystore.store.matching import Memory, Probe


def normal(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize(
    ("codec", "width", "cosine"),
    [
        (Float32(5), 20, 0.99999),
        (Int8(128), 136, 0.9999),
        (Int4(256), 132, 0.985),
        (Int4Groups(960), 510, 0.994),
        (Int4Groups(70), 68, 0.99),
    ],
)
def test_a_codec_has_its_size_and_keeps_the_direction(codec, width, cosine, device):
    vectors = normal(50, codec.dim).to(device)
    codes = codec.encode(vectors)
    assert codes.shape == (50, width)
    assert torch.cosine_similarity(codec.decode(codes, device), vectors).min() > cosine
    assert codec.decode(codes[:0]).shape == (0, codec.dim)


def test_a_state_that_overflows_float16_is_kept():
    codec, state = Int4Groups(128), normal(1, 128)
    state[0, 3] = 900_000
    kept = codec.decode(codec.encode(state))
    assert kept[0, 3].item() == pytest.approx(900_000, rel=0.005)
    torch.testing.assert_close(kept[0, 64:], state[0, 64:], atol=0.4, rtol=0)


@pytest.mark.parametrize("codec", [Int8(2), Int8(128), Int4(13), Int4(256)], ids=repr)
@pytest.mark.parametrize("query_tokens", [1, 16, 37])
def test_the_kernel_equals_the_torch_reference(codec, query_tokens, device):
    lengths, leads = [1, 7, 8, 9, 16, 33, 200], [0, 7, 1, 0, 3, 20, 12]
    codes = codec.encode(normal(sum(lengths), codec.dim))
    none = np.empty(0)
    parts = np.split(codes, np.cumsum(lengths)[:-1])
    memories = [
        Memory(part.copy(), lead, none, none) for part, lead in zip(parts, leads, strict=True)
    ]
    weights = np.arange(query_tokens) + 1.0
    probe = Probe(normal(query_tokens, codec.dim).numpy(), weights, codec, torch.device(device))
    similarity = cosines(torch.from_numpy(probe.keys), codec.decode(codes))
    expected = profile(
        similarity, Ragged.of(lengths), torch.from_numpy(probe.weights), torch.tensor(leads)
    )
    for actual, wanted in zip(probe.profile(memories), expected, strict=True):
        torch.testing.assert_close(torch.tensor(actual), wanted, atol=1e-5, rtol=1e-4)


def test_the_kernel_is_right_without_this_processors_instructions(tmp_path):
    plain = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "torch_reference"]
    subprocess.run(command, env=plain, check=True)


@pytest.mark.parametrize("name", CODECS)
def test_a_code_that_passes_as_finite_has_a_finite_vector(name):
    codec = CODECS[name](70)
    for byte in range(codec.width - 1):
        codes = codec.encode(torch.ones(2, 70))
        assert codec.is_finite(codes)
        codes[1, byte : byte + 2] = 255
        assert not codec.is_finite(codes) or codec.decode(codes).isfinite().all()
