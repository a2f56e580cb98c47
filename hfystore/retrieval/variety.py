"""Maximal marginal relevance. A passage has no single vector, so two are alike by their terms."""

from collections.abc import Sequence

from hfystore.retrieval.terms import text_terms


def varied(scored: Sequence[tuple[str, float]], k: int, relevance: float) -> list[int]:
    """The places of `k` texts. `relevance`, from 0 to 1, weighs their scores against variety."""
    terms = [set(text_terms(text)) for text, _ in scored]
    alike, chosen = dict.fromkeys(range(len(scored)), 0.0), list[int]()
    while alike and len(chosen) < k:
        best = max(alike, key=lambda n: relevance * scored[n][1] - (1 - relevance) * alike[n])
        chosen.append(best)
        del alike[best]
        for n, most in alike.items():
            alike[n] = max(most, len(terms[n] & terms[best]) / (len(terms[n] | terms[best]) or 1))
    return chosen
