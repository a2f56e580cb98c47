"""The sentences of the evidence that support an answer."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from hfystore.records import Hit
from hfystore.retrieval.evidence import Excerpt
from hfystore.retrieval.terms import GRAM, WORD, family, text_terms
from hfystore.retrieval.wording import subject_words

_ECHO = 0.2  # the weight of a word that the answer only repeats from the question
_TELLING = 0.12  # of the answer's weight; a sentence that adds less is not cited


def cite(answer: str, question: str, evidence: Sequence[Excerpt]) -> list[Hit]:
    """Sentences are taken in turn for the words of the answer that they add."""
    places = [(n, sentence) for n, excerpt in enumerate(evidence) for sentence in excerpt.sentences]
    if not places:
        return []
    held = {(n, sentence): _terms(evidence[n].text_of(sentence)) for n, sentence in places}
    asked, holding = _terms(question), Counter(term for own in held.values() for term in own)
    said = _terms(" ".join(word.folded for word in subject_words(answer))) & holding.keys()
    weights = {term: (_ECHO if term in asked else 1.0) / holding[term] ** 0.5 for term in said}
    total, chosen = sum(weights.values()), []
    while weights:
        gains = {place: sum(weights.get(term, 0.0) for term in held[place]) for place in places}
        # Of sentences that say the same, the one that matched the question.
        best = max(places, key=lambda at: gains[at] * (1 + 0.2 * at[1].claim) * 0.9 ** at[0])
        if gains[best] < min(_TELLING * total, 3.0):
            break
        chosen.append(best)
        weights = {term: weight for term, weight in weights.items() if term not in held[best]}

    links = [n for n, excerpt in enumerate(evidence) if excerpt.is_link]
    shown = links if len(links) > 1 or not chosen else []  # each hop shows how it got there
    for n in (*shown, *(n for n, excerpt in enumerate(evidence) if excerpt.is_dated)):
        if n not in dict(chosen):
            chosen.append((n, max(evidence[n].sentences, key=lambda sentence: sentence.claim)))
    return [
        hit
        for n in dict(chosen)
        for hit in evidence[n].hits(sentence for own, sentence in chosen if own == n)
    ]


def _terms(text: str) -> set[int]:
    """Stems; and runs of letters, where a script has no spaces between its words."""
    kinds = (WORD,) if text.isascii() else (WORD, GRAM)
    terms = np.array(text_terms(text), np.uint32)
    return set(terms[np.isin(family(terms), kinds)].tolist())
