"""Ranking by plain MaxSim, for queries that are token vectors."""

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from hfystore.errors import InputError
from hfystore.records import Match
from hfystore.store.codecs import Codec
from hfystore.store.filters import Where
from hfystore.store.matching import Probe
from hfystore.store.vectors import as_matrix, as_weights
from hfystore.store.view import View
from hfystore.values import check_list, load_metadata

_SHORTLIST = 80  # rescored beyond the k that are asked for
_TOGETHER = 8  # queries whose candidates are read from the table at once


def check_probes(
    queries: Iterable[Any], weights: Iterable[Any] | None, codec: Codec, device: torch.device
) -> list[Probe]:
    keys = [as_matrix("the query", query, codec.dim) for query in check_list("queries", queries)]
    shares = [None] * len(keys) if weights is None else check_list("weights", weights)
    if len(shares) != len(keys):
        raise InputError(f"{len(keys)} queries, but weights for {len(shares)}")
    return [
        Probe(query, as_weights(own, len(query)), codec, device)
        for query, own in zip(keys, shares, strict=True)
    ]


def search_all(
    view: View, probes: Sequence[Probe], k: int, where: Where | None, effort: float | None
) -> list[list[Match]]:
    """Without an `effort`, every row is scored."""
    allowed = view.snapshot.matching(where)

    def candidates(probe: Probe) -> np.ndarray:
        if effort is None:
            return view.everything(allowed)
        return view.by_tokens(probe, k + math.ceil(_SHORTLIST * effort), allowed, effort)

    def search_group(group: Sequence[Probe]) -> list[list[Match]]:
        shortlists = list(map(candidates, group))
        view.read_ahead(shortlists)
        return [_best(view, *pair, k) for pair in zip(group, shortlists, strict=True)]

    if len(probes) <= _TOGETHER:
        return search_group(probes)
    groups = (probes[at : at + _TOGETHER] for at in range(0, len(probes), _TOGETHER))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return [matches for group in pool.map(search_group, groups) for matches in group]


def _best(view: View, probe: Probe, rows: np.ndarray, k: int) -> list[Match]:
    batches = (probe.profile(batch).best @ probe.weights for batch in view.memories(rows))
    scores = np.concatenate([np.empty(0), *batches])
    best = view.snapshot.best_first(rows, scores)[:k]
    ids, about = (view.snapshot.values(name, rows[best]) for name in ("id", "metadata"))
    found = zip(ids, scores[best].clip(-1, 1).tolist(), about, strict=True)
    return [Match(id_, score, load_metadata(text, id_)) for id_, score, text in found]
