"""Notes that revise each other, as "I moved to Leeds" does "I live in York"."""

import numpy as np
import regex
from torch.nn.functional import normalize

from hfystore.retrieval.recollection import Recollection
from hfystore.retrieval.terms import find_words, stems
from hfystore.retrieval.wording import subject_words
from hfystore.store.arrow import Row

_NOTE_TOKENS = 64
_RELEVANT = 0.3  # of the best score
_SAME_MATTER, _SAME_SENTENCE = 0.38, 0.55  # cosines of two notes, above that of unrelated texts
_TELLS_OF_A_CHANGE = regex.compile(
    r"\b(?:now|new|moved?|relocated|changed?|switched|instead|no longer|any ?more|these days"
    r"|update[sd]?|correction|actually|replaced|renamed|rescheduled|postponed|cancell?ed|quit|left"
    r"|sold|bought|started|stopped|joined|became|raised|lowered|increased|reduced|decided|migrated"
    r"|transferred|promoted|(?:took|taken) (?:over|up)|(?:gave|given) up|pushed back)\b",
    regex.IGNORECASE,
)
_ADDS = regex.compile(r"\b(?:also|too|as well|another|second)\b", regex.IGNORECASE)
_SUBJECT = regex.compile(r"^\W*(?:My|Our|His|Her|Their) (\w+)")
_APART = 1_000_000  # microseconds; notes that were added together are one collection of facts


def rivals_of(found: Recollection, best: int) -> list[int]:
    """The memories that revise the best, or that it revises."""
    notes = [n for n, row in enumerate(found.rows) if _is_note(row)]
    if best not in notes or len(notes) == 1:
        return []
    likeness, question, rivals = _likeness(found, best), found.question, []
    for n in (n for n in notes if found.scores[n] > _RELEVANT * found.scores[best]):
        earlier, later = sorted((found.rows[best], found.rows[n]), key=lambda row: row["updated"])
        if earlier["updated"] < later["updated"] and _revises(
            later, earlier, likeness[n], question
        ):
            rivals.append(n)
    return rivals


def tells_of_a_change(text: str) -> bool:
    """Without this, a later note may as well add to an earlier one."""
    return bool(_TELLS_OF_A_CHANGE.search(text)) and not _ADDS.search(text)


def _is_note(row: Row) -> bool:
    return row["parts"] == 1 and len(row["tokens"]) <= _NOTE_TOKENS and row["updated"] is not None


def _likeness(found: Recollection, best: int) -> np.ndarray:
    """[memories]. Without an embedder, the scores stand in."""
    if not (embedder := found.encoder.embedder):
        return np.array(found.scores) / max(found.scores[best], 1e-9)
    codes = np.concatenate([memory.vector for memory in found.memories])
    vectors = normalize(found.encoder.codecs["vector"].decode(codes)).numpy()  # [memories, width]
    return (vectors @ vectors[best] - embedder.identity.floor) / (1 - embedder.identity.floor)


def _revises(later: Row, earlier: Row, likeness: float, question: str) -> bool:
    old, new = (_stems(f"{row['title'] or ''} {row['text']}") for row in (earlier, later))
    asked = subject_words(question)
    names = [word.folded for word in asked if word.start and question[word.start].isupper()]
    subject = _SUBJECT.match(later["text"])
    # "My sister moved" and "Bo moved" say nothing of where I live, or Ann.
    if (subject and not _stems(subject[1]) <= old) or not old.intersection(stems(names)) <= new:
        return False
    if tells_of_a_change(later["text"]):
        return likeness > _SAME_MATTER
    matched = old.intersection(stems([word.folded for word in asked]))
    is_apart = later["updated"] - earlier["updated"] > _APART
    return (
        bool(matched)
        and matched <= new
        and likeness > (_SAME_MATTER if is_apart else _SAME_SENTENCE)
    )


def _stems(text: str) -> set[str]:
    return set(stems([word.folded for word in find_words(text)]))
