"""A learned similarity for the HFY step, so that the aligned state holds the answer.

Under the article's similarity a question's token recalls tokens like itself, which the model has
anyway. Here a small network marks where an answer may start, and the question's nth token recalls
the nth token from there.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, max_pool1d

from hfystore.hopfield import Ragged, Separation, Trace, cosines, iterate

_WIDTH, _DILATIONS, _WINDOWS = 48, (1, 2, 4, 8, 1), (1, 11, 41)
_BEFORE = 1  # tokens before the start are recalled too
_ENTMAX = Separation(alpha=1.5, beta=1.0)


class Shortlist(NamedTuple):
    query_keys: Tensor  # [query tokens, key dim]
    query_states: Tensor  # [query tokens, hidden], standardised
    weights: Tensor  # [query tokens]
    keys: Tensor  # [tokens, key dim]
    states: Tensor  # [tokens, hidden], standardised
    layout: Ragged
    scores: Tensor  # [memories], as search gives them


class Aligner(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.token, self.question = nn.Linear(hidden, _WIDTH), nn.Linear(hidden, _WIDTH)
        self.focus, self.matches = nn.Linear(hidden, 3), nn.Linear(8, _WIDTH)
        self.context = nn.ModuleList(
            nn.Conv1d(_WIDTH, _WIDTH, 3, padding=gap, dilation=gap) for gap in _DILATIONS
        )
        self.start, self.dropout = nn.Linear(_WIDTH, 1), nn.Dropout(0.3)
        self.trust = nn.Parameter(torch.tensor(3.0))  # in the search's scores, as a logarithm
        self.mix = nn.Parameter(torch.tensor([0.7, 0.7, 0.0]))  # memories, starts, cosines

    def starts(self, found: Shortlist) -> Tensor:
        """[tokens]: the logit of each being an answer's first."""
        match = cosines(found.query_keys, found.keys).clamp(min=0)  # [tokens, query tokens]
        sharp, asked = match.square(), found.query_states.clamp(-4, 4) / 2
        focus = self.focus(asked).softmax(0)  # [query tokens, 3]
        around = [max_pool1d(sharp.T, size, 1, size // 2).T @ found.weights for size in _WINDOWS]
        signals = [
            match.amax(1),
            sharp.amax(1),
            *(3 * one for one in around),
            *(3 * sharp @ focus).T,
        ]
        question = self.question(self.dropout(focus[:, 0] @ asked))
        tokens = self.token(self.dropout(found.states.clamp(-4, 4)))
        seen = self.matches(2 * torch.stack(signals, 1)) + 0.15 * tokens * (1 + question)
        seen = (seen + 0.3 * question).T
        for layer in self.context:
            seen = seen + layer(gelu(seen))
        return self.start(gelu(seen.T))[:, 0] + self.trust.exp() * found.scores[found.layout.owner]

    def forward(self, found: Shortlist) -> Trace:
        starts, layout = self.starts(found), found.layout
        odds = layout.sum(starts.softmax(0)[:, None])[:, 0].clamp(min=1e-20).log()  # [memories]
        ahead = torch.arange(len(found.weights), device=starts.device) - _BEFORE
        origin = torch.arange(len(starts), device=starts.device)[:, None] - ahead
        place = layout.place[:, None] - ahead
        inside = (place >= 0) & (place < layout.lengths[layout.owner, None])
        shifted = starts[origin.clamp(0, len(starts) - 1)].where(inside, starts.min().detach())

        def adapt(similarity: Tensor, _scores: Tensor) -> tuple[Tensor, Tensor]:
            return self.mix[1] * shifted + self.mix[2] * similarity, self.mix[0] * odds

        return iterate(found.query_keys, found.keys, layout, _ENTMAX, _ENTMAX, adapt=adapt)
