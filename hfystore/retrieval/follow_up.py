"""A follow-up question, reworded so that it stands without the conversation."""

from collections.abc import Sequence

import regex

from hfystore.retrieval.wording import is_small_talk, subject_words

_PRONOUN = regex.compile(
    # Not the "it" of "is it safe to swim", nor the "that" of "the key that opens the shed".
    r"\b(?:[Ii]t(?! \w+ to \w)|[Ii]ts|[Ss]?[Hh]e|him|[Hh]is|[Hh]er|[Tt]hey|them|[Tt]heir"
    r"|[Tt]h[eo]se|(?<!\b(?:the|an?) \w+ )[Tt]h(?:at|is)(?: one)?|there(?=\W*$)"
    r"|él|ellas?|ellos|eso|esto|allí|dort|ça|cela|ihn|dafür"
    r"|(?:es|er|sie|das|il|elle)(?=\W*$)|она?|оно|они|это|его|её|там)\b|[它他她这那]"
)
_CONTINUES = regex.compile(
    r"\W*(?:and|also|(?:what|how) about|y|et|und|[аи])\b\W*", regex.IGNORECASE
)
_OWN_SUBJECT = 5  # words; a question with so many has its "it" in itself
_TOPIC, _NAMES = 6, 3  # words


def standing_alone(question: str, history: Sequence[tuple[str, str]]) -> str:
    """`history` is of (role, text). A question that needs none comes back as it is.

    >>> history = [("user", "What is the launch called?"), ("assistant", "It is the Belle.")]
    >>> standing_alone("How long is it?", history), standing_alone("And the dinghy?", history)
    ('How long is launch Belle?', 'What is the launch called? And the dinghy?')
    """
    asked = [
        n for n, (role, text) in enumerate(history) if role == "user" and not is_small_talk(text)
    ]
    own = subject_words(question)
    if not asked or len(own) >= _OWN_SUBJECT:
        return question
    pronoun = _PRONOUN.search(question)
    if not (pronoun or _CONTINUES.match(question) or not own):
        return question
    earlier = standing_alone(history[asked[-1]][1], history[max(0, asked[-1] - 6) : asked[-1]])
    if not pronoun:
        return f"{earlier} {question}"
    answer = " ".join(text for _, text in history[asked[-1] + 1 :])
    return question[: pronoun.start()] + _topic(earlier, answer) + question[pronoun.end() :]


def starts_with_pronoun(sentence: str) -> bool:
    return bool(_PRONOUN.match(sentence.lstrip()))


def _topic(question: str, answer: str) -> str:
    """What the last question was about, and the names in the first line of its answer."""
    words, said = subject_words(question)[-_TOPIC:], answer.partition("\n")[0]
    subject = question[words[0].start : words[-1].end] if words else ""
    spelled = (said[word.start : word.end] for word in subject_words(said))
    names = [one for one in spelled if one.istitle() and one.lower() not in subject.lower()]
    return " ".join([subject, *names[:_NAMES]]).strip()
