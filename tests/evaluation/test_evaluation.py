import pytest
import torch

from hfystore.evaluation.calibration import LayerResult, recommend
from hfystore.evaluation.conditions import condition_prompts
from hfystore.evaluation.measures import contains, interval, token_f1


def test_answers_are_compared_as_words():
    assert contains("黑豹队丢了308分。", ["308"])
    assert not contains("Nobody knows.", ["no", "the"])
    assert token_f1("The cat, sat!", ["a dog", "cat sat down"]) == pytest.approx(0.8)


def test_an_interval_is_about_two_standard_errors():
    assert interval([0, 1] * 200) == pytest.approx([0.5, 0.451, 0.549], abs=0.006)
    assert interval([2, 4, 6], over=[1, 2, 3]) == [2, 2, 2]


def test_the_shallowest_good_layer_is_recommended():
    rows = [(1, 0.70, 2.0), (2, 0.89, 2.1), (4, 0.90, 2.0), (8, 0.99, 3.5)]
    assert recommend([LayerResult(*row, loss_text=2.0, loss_none=5.0) for row in rows]) == 2


def test_the_nine_conditions_differ_only_in_their_memory(handbook):
    prompts = condition_prompts(handbook, "When does the ferry leave?")
    states = {
        name: part.states
        for name, prompt in prompts.items()
        for part in prompt
        if part.states is not None
    }
    assert (len(prompts), len(states)) == (9, 6)
    assert len({tuple(prompt[0].ids[:20]) for prompt in prompts.values()}) == 1
    torch.testing.assert_close(states["random states"].norm(dim=1), states["hfy"].norm(dim=1))
    assert not states["zero states"].any()
    assert not torch.allclose(states["softmax"], states["sparsemax"])
