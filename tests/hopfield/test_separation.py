import entmax as reference
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hfystore import HfyError
from hfystore.hopfield import Separation, entmax

INF = torch.inf


@pytest.mark.parametrize("alpha", [1, 1.5, 1.85, 2, 2.5])
def test_rows_without_a_memory_get_no_weight_and_never_nan(alpha, device):
    scores = torch.tensor([[-INF, -INF], [0.4, -INF]], device=device)
    assert entmax(scores, alpha).tolist() == [[0, 0], [1, 0]]
    assert entmax(torch.empty(0, device=device), alpha).shape == (0,)


@pytest.mark.parametrize(
    ("alpha", "exact"),
    [(1, lambda x: x.softmax(-1)), (1.5, reference.entmax15), (2, reference.sparsemax)],
)
def test_known_alphas_match_their_closed_forms(alpha, exact):
    scores = torch.randn(20, 9, generator=torch.Generator().manual_seed(0)) * 2
    torch.testing.assert_close(entmax(scores, alpha), exact(scores))


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=12), st.floats(1.1, 3), st.floats(0.5, 50))
def test_a_memory_past_the_bound_has_exactly_zero_weight(scores, alpha, beta):
    scores = torch.tensor(scores)
    weights = Separation(alpha, beta)(scores)
    assert weights.sum().item() == pytest.approx(1, abs=1e-5)
    assert not weights[scores.max() - scores > 1 / (beta * (alpha - 1)) + 1e-5].any()


@pytest.mark.parametrize(
    ("alpha", "beta"), [(0.9, 1), (float("nan"), 1), ("2", 1), (2, 0), (2, INF)]
)
def test_bad_settings_are_refused(alpha, beta):
    with pytest.raises(HfyError, match=r"alpha|beta"):
        Separation(alpha, beta)
