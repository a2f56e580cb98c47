"""A projection onto the directions in which a bank's passages differ most from each other.

It is linear discriminant analysis with a passage as the class: the closed form of learning to
tell which passage a token came from.
"""

from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import normalize

from hfystore.retrieval.projection import Projection
from hfystore.retrieval.ranking import Searcher

_PASSAGES = (512, 8192)  # fewer cannot fill the keys' dimensions; more add nothing
_TOKENS = 24  # drawn from each passage
_RIDGE = 0.05  # of the mean variance


def topical_projection(searcher: Searcher) -> Projection:
    snapshot, encoder = searcher.view.snapshot, searcher.encoder
    assert encoder.projection is not None
    if len(snapshot) < _PASSAGES[0]:
        return encoder.projection
    random, means, moment = np.random.default_rng(0), [], torch.zeros((), dtype=torch.float64)
    sample = np.sort(random.permutation(len(snapshot))[: _PASSAGES[1]])
    for group in snapshot.groups(sample, 1 << 16):
        drawn = []
        for row in snapshot.take(group, encoder.state_columns):
            tokens, same, repeats = np.unique(
                row["tokens"], return_inverse=True, return_counts=True
            )
            holding = searcher.view.frequencies(tokens.view(np.uint32))
            weights = (np.log((len(snapshot) + 1) / (holding + 0.5)) / np.sqrt(repeats))[same]
            units, weights = normalize(encoder.states(row)), weights / weights.sum()
            means.append(units.new_tensor(weights) @ units)
            drawn.append(units[random.choice(len(units), _TOKENS, p=weights)])
        together = torch.cat(drawn)
        moment = moment + (together.T @ together).double()
    centres = torch.stack(means).double()  # [passages, hidden]
    centre = centres.mean(0)
    variance, axes = torch.linalg.eigh(moment / (_TOKENS * len(means)) - centre.outer(centre))
    whitening = axes / (variance.clamp(min=0) + _RIDGE * variance.mean().clamp(min=1e-9)).sqrt()
    _, topics = torch.linalg.eigh(torch.cov((centres @ whitening).T))
    whitening = whitening @ topics[:, -encoder.codecs["keys"].dim :]
    return replace(encoder.projection, centre=centre.float(), whitening=whitening.float())
