"""What a recollection saw, as plain values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from tokenizers.decoders import DecodeStream

from hfystore.hopfield import cosines
from hfystore.records import Explanation
from hfystore.retrieval.recollection import Recollection
from hfystore.retrieval.verdict import is_worth_reading
from hfystore.settings import Steps

_ALPHAS, _BETAS = (1.0, 1.25, 1.5, 2.0, 2.5), (1.0, 2.0, 3.0, 5.0, 10.0, 20.0, 40.0)
_MOST_QUERY_TOKENS = 64  # the heaviest are shown


def explain(text: str, found: Recollection, settings: Steps) -> Explanation:
    query, tokenizer = (
        found.scorer.query.heaviest(_MOST_QUERY_TOKENS),
        found.encoder.model.vocabulary.plain,
    )

    def spelled(ids: Sequence[int]) -> list[str]:
        stream = DecodeStream(skip_special_tokens=False)  # a character goes with its last token
        return [stream.step(tokenizer, int(id_)) or "" for id_ in ids]

    def weights(alpha: float, beta: float) -> list[list[float]]:
        moved = replace(settings, alpha=(alpha, settings.alpha[1]), beta=(beta, settings.beta[1]))
        return found.run(moved).weights.tolist()

    matches = cosines(torch.tensor(query.keys), found.keys.cpu()).double().round(decimals=2)
    fitted = found.encoder.weights
    alpha, beta = settings.alpha[0], settings.beta[0]
    alphas, betas = sorted({*_ALPHAS, alpha}), sorted({*_BETAS, beta})
    return Explanation(
        query=text,
        query_tokens=spelled(query.tokens.tolist()),
        query_weights=np.round(query.weights / query.weights.sum(), 4).tolist(),
        has_evidence=is_worth_reading(fitted, found.match, fitted.reading),
        hits=found.hits(),
        tokens=[spelled(row["tokens"]) for row in found.rows],
        cosines=[own.T.tolist() for own in matches.split([len(r["tokens"]) for r in found.rows])],
        alpha=alpha,
        beta=beta,
        alphas=alphas,
        betas=betas,
        weights=[[weights(a, b) for b in betas] for a in alphas],
    )
