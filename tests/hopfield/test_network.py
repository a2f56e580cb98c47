import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from patterns import Variants, signs, uniform
from torch import nn
from torch.nn.functional import normalize

from hfystore import HfyError
from hfystore.hopfield import Footprint, Hopfield, Likelihood, Ragged, Separation, iterate

SIMILARITIES = ["dot", "cosine", "distance", "footprint", "adaptive"]
SIMPLEX = [
    {"alpha": 1},
    {"alpha": 1.3},
    {"separation": "sparsemax"},
    {"alpha": 3},
    {"separation": "normmax", "alpha": 2},
    {"separation": "normmax", "alpha": 5},
]
OTHERS = [{"separation": "subsets", "k": 2}, {"separation": "relu"}]


def random(*shape):
    return torch.randn(shape, dtype=torch.float64)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_softmax_over_dot_products_is_the_modern_network(device):
    keys, values, queries = (random(*shape).to(device) for shape in [(7, 5), (7, 3), (4, 5)])
    memory = Hopfield(keys, beta=0.5, values=values)
    once = (0.5 * queries @ keys.T).softmax(1)
    assert torch.allclose(memory.weights(queries), once)
    twice = (0.5 * (once @ keys) @ keys.T).softmax(1)
    assert torch.allclose(memory.retrieve(queries, steps=2), twice @ values)
    energy = queries.square().sum(1) / 2 - (0.5 * queries @ keys.T).logsumexp(1) / 0.5
    assert torch.allclose(memory.energy(queries), energy)


def test_one_step_restores_a_pattern_from_lists_and_arrays():
    patterns = signs(5, 64).long().numpy()
    cue = patterns[2] * np.where(np.arange(64) < 16, -1, 1)
    assert Hopfield(patterns, beta=0.5).retrieve(cue.tolist()).sign().tolist() == [*patterns[2]]


PROMISED = [
    *((name, one) for name in ("dot", "cosine") for one in SIMPLEX + OTHERS),
    *((name, one) for name in ("distance", "footprint") for one in SIMPLEX),
]


@given(st.integers(0, 10**6), st.floats(0.1, 8), st.integers(2, 12))
@pytest.mark.parametrize(("similarity", "separation"), PROMISED)
def test_no_update_raises_a_promised_energy(similarity, separation, seed, beta, count):
    torch.manual_seed(seed)
    keys, states = random(count, 4), random(8, 4)
    keys = normalize(keys) if similarity == "cosine" else keys
    memory = Hopfield(keys, similarity, beta=beta, **separation)
    for _ in range(2):
        before, states = memory.energy(states), memory.retrieve(states)
        assert (memory.energy(states) <= before + 1e-6 * (1 + before.abs())).all()


@pytest.mark.parametrize(
    ("similarity", "separation"), [("cosine", {}), ("distance", {"separation": "subsets", "k": 3})]
)
def test_an_update_can_raise_an_energy_that_is_not_promised(similarity, separation):
    memory, states = Hopfield(random(9, 3) * random(9, 1), similarity, **separation), random(300, 3)
    assert (memory.energy(memory.retrieve(states)) > memory.energy(states) + 0.01).any()


def test_a_learned_bias_is_put_back_between_updates_so_its_energy_falls():
    memory, states = Hopfield(random(9, 4), "adaptive"), random(200, 4)
    with torch.no_grad():
        memory.similarity.shift.copy_(random(4))
        memory.similarity.spread.copy_(2 * memory.similarity.unit.fill_(1))
        memory.similarity.shared[2] = -30  # nothing is masked
    again = memory.similarity.cue(memory.retrieve(states))
    assert (memory.energy(again) <= memory.energy(states) + 1e-6).all()
    assert torch.allclose(memory.retrieve(again), memory.retrieve(states, steps=2))


@pytest.mark.parametrize("separation", SIMPLEX + OTHERS)
def test_gradients_are_right_and_hidden_patterns_count_for_nothing(separation):
    keys, queries = random(6, 3).requires_grad_(), random(2, 3).requires_grad_()
    mask = torch.tensor([True, False, True, True, True, False])

    def run(keys, queries):
        memory = Hopfield(keys, beta=0.7, **separation)
        return memory.retrieve(queries, 2, mask), memory.energy(queries, mask)

    assert torch.autograd.gradcheck(run, (keys, queries), atol=1e-4)
    without = Hopfield(keys[mask], beta=0.7, **separation)
    assert torch.allclose(run(keys, queries)[0], without.retrieve(queries, 2))
    assert not Hopfield(keys, **separation).retrieve(queries, 1, mask & False).any()


def test_subsets_weigh_k_patterns_and_gates_do_not_compete():
    keys, queries = random(9, 4), random(2, 5, 4)
    weights = Hopfield(keys, separation="subsets", k=3).weights(queries)
    assert torch.allclose(weights.sum(-1), torch.tensor(3.0).double())
    assert 0 <= weights.min() <= weights.max() <= 1
    assert torch.equal(
        Hopfield(keys, separation="relu").weights(queries), (queries @ keys.T).relu()
    )


@pytest.mark.parametrize("similarity", SIMILARITIES)
def test_batches_and_pieces_change_neither_values_nor_gradients(similarity, monkeypatch):
    keys, queries = random(3, 7, 4), random(3, 5, 4).requires_grad_()
    mask, similarity = torch.rand(3, 5, 7) < 0.7, Hopfield(keys, similarity).similarity

    def run():
        found = Hopfield(keys, similarity).retrieve(queries, 2, mask)
        return found, torch.autograd.grad(found.square().sum(), queries)[0]

    whole = run()
    alone = Hopfield(keys[1], similarity).retrieve(queries[1, 2], 2, mask[1, 2])
    assert torch.allclose(whole[0][1, 2], alone)
    monkeypatch.setattr("hfystore.hopfield.network._SCORES_AT_ONCE", 50)
    monkeypatch.setattr("hfystore.hopfield.adaptive._NUMBERS_AT_ONCE", 50)
    assert all(map(torch.allclose, whole, run()))


def test_maxsim_is_the_stores_own_step():
    patterns, queries = [random(n, 6) for n in (3, 1, 5)], random(2, 4, 6)
    values = [random(len(one), 2) for one in patterns]
    memory = Hopfield(patterns, "maxsim", alpha=(1.85, 1.5), beta=5, values=values)
    both = Separation(1.85, 5), Separation(1.5, 5)
    trace = iterate(queries[1], torch.cat(patterns), Ragged.of([3, 1, 5]), *both, steps=2)
    assert torch.allclose(memory.weights(queries)[1], trace.weights[0])
    assert torch.allclose(memory.retrieve(queries, 2)[1], trace.read(torch.cat(values)))
    assert memory.energy(queries).shape == (2,)


def test_a_footprint_is_the_running_sum_of_sorted_entries():
    footprint, queries, keys = Footprint(5).double(), random(3, 1, 5), random(4, 5)
    nn.init.normal_(footprint.weights)
    entries = torch.stack([-((queries - keys) ** 2), queries * keys], 2)
    sums = entries.sort(descending=True).values.cumsum(-1)
    assert torch.allclose(footprint.footprints(queries, keys), sums)
    expected = (sums * footprint.weights / 5).sum((2, 3))
    assert torch.allclose(footprint(queries[:, 0], keys), expected)


def accuracy(memory, queries, sources):
    with torch.no_grad():
        return (memory.weights(queries).argmax(1) == sources).float().mean()


@pytest.mark.parametrize("level", [0.4, 0.5])
def test_the_adaptive_similarity_comes_within_5_percent_of_the_true_likelihood(level):
    variants = Variants.of(uniform(2048, 64), level, level, level)
    memory = Hopfield(variants.patterns, "adaptive").fit(*variants.draw(4000))
    unseen = variants.draw(600)
    truth = accuracy(Hopfield(variants.patterns, variants.likelihood), *unseen)
    assert accuracy(memory, *unseen) >= 0.95 * truth
    saved = Hopfield(variants.patterns, "adaptive")
    saved.load_state_dict(memory.state_dict())
    assert torch.equal(saved.scores(unseen[0][:2]), memory.scores(unseen[0][:2]))


@pytest.mark.parametrize("scale", [1e-3, 255])
def test_fitting_does_not_depend_on_the_unit_and_learns_that_zeros_are_gaps(scale):
    patterns, sources = (uniform(500, 32) + 2) * scale, torch.arange(2000) % 500
    queries = (patterns[sources] + 0.1 * scale * torch.randn(2000, 32)) * (
        torch.rand(2000, 32) < 0.4
    )
    memory = Hopfield(patterns, "adaptive").fit(queries[:1500], sources[:1500])
    unseen = queries[1500:], sources[1500:]
    assert (
        accuracy(memory, *unseen) > 0.95 > 0.3 > accuracy(Hopfield(patterns, "distance"), *unseen)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(("pairs", "noises"), [(3, [0.3]), (500, [0]), (500, [0, 0.3])])
def test_few_pairs_exact_copies_and_a_second_fit_do_no_harm(pairs, noises, dtype):
    patterns = 100 * uniform(256, 32)
    memory = Hopfield(patterns.to(dtype), "adaptive")
    unseen = Variants.of(patterns, 0, 30, 0).draw(200)
    assert accuracy(memory, *unseen) > 0.97
    for noise in noises:
        memory.fit(*Variants.of(patterns, 0, 100 * noise, 0).draw(pairs), steps=100)
    assert accuracy(memory, *unseen) > 0.97


def test_a_fitted_footprint_sees_through_masks():
    variants = Variants.of(uniform(300, 32), 0, 0.02, 0.7)
    fitted = Hopfield(variants.patterns, "footprint").fit(*variants.draw(1000), steps=100)
    unseen = variants.draw(300)
    assert accuracy(fitted, *unseen) > 0.3 + accuracy(Hopfield(variants.patterns), *unseen)


def test_as_a_layer_it_trains_its_patterns_values_and_similarity():
    keys, values = nn.Parameter(torch.randn(5, 4)), nn.Parameter(torch.randn(5, 2))
    layer = Hopfield(keys, Likelihood(4), values=values)
    layer(torch.randn(6, 4)).square().sum().backward()
    assert {"keys", "values", "similarity.shift"} <= dict(layer.named_parameters()).keys()
    assert all(parameter.grad.any() for parameter in layer.parameters())


def test_100_000_patterns_take_bounded_memory_and_no_store_library():
    program = """
import resource, sys, torch
from hfystore.hopfield import Hopfield
patterns = torch.rand(100_000, 32)
for name in ("adaptive", "footprint"):
    memory = Hopfield(patterns, name).fit(patterns[:99] + 0.1, range(99), steps=2)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    memory.retrieve(patterns[:100])
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 500_000  # kB, of 1.3 GB
assert not {"lancedb", "faiss", "transformers", "numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


EYE = torch.eye(3)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Hopfield([]), "patterns"),
        (lambda: Hopfield("text"), "patterns"),
        (lambda: Hopfield(EYE, "nearest"), "similarity"),
        (lambda: Hopfield(EYE, alpha=0.5), "alpha"),
        (lambda: Hopfield(EYE, separation="normmax"), "alpha"),
        (lambda: Hopfield(EYE, values=EYE[:2]), "values"),
        (lambda: Hopfield(EYE).retrieve(torch.ones(4)), "3 numbers"),
        (lambda: Hopfield(EYE).retrieve(EYE, steps=0), "steps"),
        (lambda: Hopfield(EYE).retrieve(EYE, mask=EYE[0, :2] > 0), "fit together"),
        (lambda: Hopfield(EYE).fit(EYE, [0, 1, 2]), "fitted"),
        (lambda: Hopfield(EYE, "adaptive").fit(EYE, [0, 1]), "each query"),
        (lambda: Hopfield(EYE, "adaptive").fit(EYE, [0, 1, 3]), "row numbers"),
        (lambda: Hopfield(EYE, "adaptive").fit(EYE / 0, [0, 1, 2]), "NaN"),
        (lambda: Hopfield(EYE, separation=torch.tanh).energy(EYE), "energy"),
    ],
)
def test_a_mistake_names_its_cause(call, cause):
    with pytest.raises(HfyError, match=cause):
        call()
