"""The injection generator against the model's own forward pass, for each architecture."""

from functools import cache

import pytest
import torch
from tiny import CONFIGS, save_model
from transformers import AutoModelForCausalLM

from hfystore.model.checkpoint import Checkpoint
from hfystore.model.decoding import Decoding
from hfystore.model.generator import Generation
from hfystore.model.language_model import LanguageModel
from hfystore.model.prompt import Part
from hfystore.model.sampling import Sampling
from hfystore.model.split import find_layers

BEFORE, EVIDENCE, AFTER = [1, 50, 51], list(range(300, 311)), [400, 401, 402, 403, 404]
TEXT = BEFORE + EVIDENCE + AFTER
CASES = [(name, 2) for name in CONFIGS] + [("qwen3.5", 1), ("qwen3.5", 3), ("gemma3", 1)]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    @cache
    def load(architecture, layer, device):
        folder = save_model(tmp_path_factory.mktemp("model"), architecture)
        split = LanguageModel(Checkpoint(folder), layer, device=device, dtype=torch.float32)
        return split, AutoModelForCausalLM.from_pretrained(folder).to(device).requires_grad_(False)

    return load


@pytest.fixture(params=CASES, ids=lambda case: f"{case[0]}-{case[1]}")
def models(request, load, device):
    """Our split model, and the whole one as transformers loads it."""
    return load(*request.param, device)


def run_whole(whole, layer, ids, positions=None, states=None, masks=None):
    """One uncached pass: its logits and its states at the split, which `states` replace."""
    caught, layers = [], find_layers(whole)[1]

    def at_split(_module, args):
        caught.append(args[0][0])
        return args if states is None else (states[None], *args[1:])

    hooks = [layers[layer].register_forward_pre_hook(at_split)]
    for lower in layers[:layer] if masks is not None else ():
        hooks.append(
            lower.register_forward_pre_hook(
                lambda _, args, kwargs: (args, kwargs | {"attention_mask": masks}), with_kwargs=True
            )
        )
    ids = torch.tensor([ids], device=whole.device)
    positions = None if positions is None else torch.tensor([positions], device=whole.device)
    logits = whole(
        ids, attention_mask=torch.ones_like(ids), position_ids=positions, use_cache=False
    )
    for hook in hooks:
        hook.remove()
    return logits.logits[0], caught[0]


def injected(split, whole):
    """A prompt whose gap holds the states that the evidence has in the text prompt."""
    _, own = run_whole(whole, split.identity.layer, TEXT)
    return [Part(BEFORE), Part(states=own[len(BEFORE) : -len(AFTER)]), Part(AFTER)]


def tokens(split, prompts, count=12, **options):
    steps = list(Generation(Decoding(split.lower, split.upper), prompts, count, **options))
    return [list(row) for row in zip(*steps, strict=True)]


def logits(split, prompt, last=1):
    return Decoding(split.lower, split.upper).start([prompt], last)[0]


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-3)


def test_with_nothing_injected_it_gives_the_tokens_of_generate(models):
    split, whole = models
    ids = torch.tensor([TEXT], device=whole.device)
    expected = whole.generate(ids, max_new_tokens=12, do_sample=False, eos_token_id=None)
    assert tokens(split, [[Part(TEXT)]]) == [expected[0, len(TEXT) :].tolist()]


def test_cached_decoding_equals_decoding_without_a_cache(models):
    split, whole = models
    prompt, decoding = injected(split, whole), Decoding(split.lower, split.upper)
    cached, written = decoding.start([prompt]), []
    for _ in range(8):
        written.append(int(cached.argmax()))
        cached = decoding.advance(torch.tensor(written[-1:], device=whole.device))
        assert_close(cached[0], logits(split, [*prompt, Part(written)]))


def test_injection_equals_a_pass_in_which_lower_layers_skip_the_evidence(models):
    split, whole = models
    layer, gap_end = split.identity.layer, len(TEXT) - len(AFTER)
    with_evidence, own = run_whole(whole, layer, TEXT)
    positions = [*range(len(BEFORE)), *range(gap_end, len(TEXT))]
    _, blind = run_whole(whole, layer, BEFORE + AFTER, positions)
    expected, _ = run_whole(
        whole, layer, TEXT, states=torch.cat([own[:gap_end], blind[len(BEFORE) :]])
    )
    assert_close(logits(split, injected(split, whole), len(TEXT)), expected)
    assert not torch.allclose(expected[-1], with_evidence[-1], atol=1e-3)


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "phi3"])
def test_injection_equals_one_pass_with_the_evidence_masked_below_the_split(load, architecture):
    split, whole = load(architecture, 2, "cpu")
    sees = torch.ones(len(TEXT), len(TEXT), dtype=torch.bool).tril()
    sees[-len(AFTER) :, len(BEFORE) : -len(AFTER)] = False
    expected, _ = run_whole(whole, 2, TEXT, masks=sees[None, None])
    assert_close(logits(split, injected(split, whole), len(TEXT)), expected)


def test_overwriting_placeholders_with_the_texts_own_states_gives_its_logits(models):
    split, whole = models
    expected, own = run_whole(whole, split.identity.layer, TEXT)
    assert_close(logits(split, [Part([7] * len(TEXT), own)], len(TEXT)), expected)


def test_a_batch_gives_each_prompt_its_own_tokens(models):
    split, whole = models
    prompts = [injected(split, whole), [Part(AFTER)], [Part(TEXT + TEXT)]]
    assert tokens(split, prompts, 6) == [tokens(split, [prompt], 6)[0] for prompt in prompts]


def test_encoding_gives_the_models_states_behind_the_prefix(models):
    split, whole = models
    short, long = split.encode([AFTER, TEXT])
    for ids, states in ((AFTER, short), (TEXT, long)):
        _, own = run_whole(whole, split.identity.layer, [*split.identity.prefix, *ids])
        assert_close(states, own[len(split.identity.prefix) :])


def test_an_end_token_ends_only_its_own_row(load):
    split, _ = load("llama", 2, "cpu")
    prompts = [[Part(TEXT)], [Part(AFTER)]]
    first, second = tokens(split, prompts, 4)
    assert tokens(split, prompts, 4, end_ids={first[0]}) == [[None] * 4, second]


def test_rows_that_end_leave_the_batch_and_the_others_go_on_alike(models):
    split, whole = models
    prompts = [[Part(AFTER)], injected(split, whole), [Part(TEXT + TEXT)]]
    steps = Generation(Decoding(split.lower, split.upper), prompts, 6)
    first = next(steps)
    steps.end(0)
    found = [list(row) for row in zip(first, *steps, strict=True)]
    alone = [tokens(split, [prompt], 6)[0] for prompt in prompts]
    assert found == [[first[0]] + [None] * 5, *alone[1:]]


def test_the_watched_state_is_the_models_own(load):
    split, whole = load("llama", 2, "cpu")
    watched = split.generate([[Part(AFTER)], [Part(TEXT)]], 1, watch=3).watched
    assert_close(watched[1], run_whole(whole, 3, TEXT)[1][-1])


def test_penalties_count_what_was_written_before(load):
    split, _ = load("llama", 2, "cpu")
    settings = {"sampling": Sampling(repetition_penalty=100)}
    whole = tokens(split, [[Part(TEXT)]], 40, **settings)[0]
    rest = tokens(split, [[Part(TEXT + whole[:20])]], 20, written=whole[:20], **settings)
    assert rest == [whole[20:]]


def test_sampling_follows_its_settings(load):
    split, _ = load("llama", 2, "cpu")

    def sample(**settings):
        return tokens(split, [[Part(TEXT)]], 60, sampling=Sampling(**settings))[0]

    greedy = sample()
    assert sample(temperature=1, seed=1) == sample(temperature=1, seed=1) != greedy
    assert sample(temperature=1, seed=1) != sample(temperature=1, seed=2)
    assert sample(temperature=5, top_k=1) == sample(temperature=5, top_p=1e-6) == greedy
    assert len(set(sample(repetition_penalty=100))) == 60 > len(set(greedy))
