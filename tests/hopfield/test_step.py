import subprocess
import sys

import pytest
import torch
from entmax import entmax_bisect
from torch.nn.functional import cosine_similarity

from hfystore.hopfield import Ragged, Separation, cosines, iterate, maxsim
from hfystore.hopfield.similarity import BLOCK, LEAD_GAIN, profile


def separate(scores, alpha, beta):
    return (beta * scores).softmax(-1) if alpha == 1 else entmax_bisect(beta * scores, alpha)


def plain_step(query, memories, alphas, betas):
    """The article's equations, one memory and one query token at a time."""
    similarity = [
        [cosine_similarity(token[None], memory) for token in query] for memory in memories
    ]
    scores = torch.stack([sum(row.max() for row in rows) / len(query) for rows in similarity])
    weights = separate(scores, alphas[0], betas[0])
    updated = torch.zeros_like(query)
    for j, memory in enumerate(memories):
        for i in range(len(query)):
            updated[i] += weights[j] * separate(similarity[j][i], alphas[1], betas[1]) @ memory
    return scores, weights, updated


def random_memories(lengths, dim=8):
    random = torch.Generator().manual_seed(len(lengths))
    query, *memories = (3 * torch.randn(n, dim, generator=random).double() for n in (4, *lengths))
    return query, memories


@pytest.mark.parametrize("alphas", [(1, 1), (1.85, 1.85), (2, 1), (1.3, 2.5)])
@pytest.mark.parametrize("lengths", [[1], [5, 1, 19, 3, 2]])
def test_steps_equal_a_plain_loop(alphas, lengths, device):
    query, memories = random_memories(lengths)
    keys, betas = torch.cat(memories).to(device), (9.0, 4.0)
    separations = map(Separation, alphas, betas)
    trace = iterate(query.to(device), keys, Ragged.of(lengths, device), *separations, steps=3)
    for step in range(4):
        state = query
        scores, weights, query = plain_step(query, memories, alphas, betas)
        torch.testing.assert_close(trace.scores[step].cpu(), scores)
        torch.testing.assert_close(trace.weights[step].cpu(), weights)
    torch.testing.assert_close(trace.read(keys).cpu(), state)


@pytest.mark.parametrize("lengths", [[1], [1, 3]])
def test_padding_never_wins_maxsim(lengths, device):
    keys = torch.tensor([[-1.0, 0], [0, 1], [0, 1], [0, 1]], device=device)[: sum(lengths)]
    query = torch.tensor([[1.0, 0]], device=device)
    assert maxsim(cosines(query, keys), Ragged.of(lengths, device))[0] == -1


def test_maxsim_is_a_weighted_mean():
    similarity = cosines(torch.eye(2), torch.tensor([[5.0, 0]]))
    assert maxsim(similarity, Ragged.of([1]), torch.tensor([3.0, 1])).item() == 0.75


def test_no_memories_give_an_empty_trace():
    both = Separation(1.5, 5), Separation(1.5, 5)
    trace = iterate(torch.ones(3, 4), torch.empty(0, 4), Ragged.of([]), *both, steps=2)
    assert trace.weights.shape == (3, 0)


@pytest.mark.parametrize("alpha", [1, 1.85])
def test_a_step_never_asks_the_device_for_a_value(alpha):
    """Meta tensors hold no values, so any question about one raises."""
    layout, weights = Ragged.of([5, 40, 1], "meta"), torch.empty(4, device="meta")
    query, keys = torch.empty(4, 8, device="meta"), torch.empty(46, 8, device="meta")
    both = Separation(alpha, 5), Separation(alpha, 5)
    for score in (None, lambda cos, _: profile(cos, layout, weights, layout.lengths).window):
        trace = iterate(query, keys, layout, *both, steps=2, score=score, anchor=0.5)
        assert trace.read(keys).shape == query.shape


def test_memories_beyond_the_entmax_bound_are_not_aligned():
    query, memories = random_memories([6] * 30)
    memories[3][:4] = query
    aligned = []

    def over_tokens(scores):
        aligned.append(len(scores))
        return Separation(2, 5)(scores)

    trace = iterate(query, torch.cat(memories), Ragged.of([6] * 30), Separation(2, 5), over_tokens)
    within = trace.scores[0] > trace.scores[0].max() - 1 / (5 * (2 - 1))
    assert 0 < aligned[0] <= within.sum() < 30


def test_profile_equals_a_plain_loop(device):
    lengths, leads = [1, 16, 17, 70], [0, 3, 0, 20]
    query, memories = random_memories(lengths)
    weights = torch.tensor([0.1, 0.2, 0.3, 0.4]).double()
    similarity = cosines(query, torch.cat(memories)).to(device)
    found = profile(
        similarity,
        Ragged.of(lengths, device),
        weights.to(device),
        torch.tensor(leads, device=device),
    )
    for j, memory in enumerate(memories):
        own = cosines(query, memory)
        power = own.clamp(min=0) ** 4
        windows = [own[at : at + 2 * BLOCK].amax(0) @ weights for at in range(0, len(own), BLOCK)]
        frequency = power[leads[j] :].sum(0) + LEAD_GAIN * power[: leads[j]].sum(0)
        for actual, expected in zip(found, (own.amax(0), frequency, max(windows)), strict=True):
            torch.testing.assert_close(actual[j].cpu(), expected)


def test_the_maths_and_the_model_import_without_the_store_libraries():
    code = (
        "import sys; sys.modules.update(faiss=None, lance=None, lancedb=None, numba=None);"
        "import hfystore.hopfield; assert 'transformers' not in sys.modules;"
        "import hfystore.model.language_model"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
