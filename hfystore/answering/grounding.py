"""Holding an answer against its evidence: no name or number may come from anywhere else."""

from collections.abc import Iterator

import regex

from hfystore.documents.language import language_of
from hfystore.model.tokens import Vocabulary
from hfystore.retrieval.dates import find_dates
from hfystore.retrieval.terms import Word, find_words, stems

_UNITS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {word: n for n, word in enumerate(_UNITS.split())}
_VALUES |= {word: 10 * n for n, word in enumerate(_TENS.split(), 2)} | {"hundred": 100}
_VALUES |= {"thousand": 1000}
_ALSO_MEANS = {"a": 1, "once": 1, "twice": 2, "both": 2, "dozen": 12, "noon": 12, "first": 1}
_ALSO_MEANS |= {"second": 2, "third": 3, "fourth": 4, "fifth": 5, "tenth": 10}
_SPELLED = regex.compile(r"\b\L<words>(?:[ -](?:and )?\L<words>)*\b", regex.I, words=list(_VALUES))
_NUMBER = regex.compile(r"\d+(?:[.,]\d+)*")
_THOUSANDS = regex.compile(r"(?<=\d)[,. \u202f\u00a0](?=\d{3}\b)")
_CLOCK = regex.compile(r"\b(1[3-9]|2[0-3]):\d\d")
_LIST_MARK = regex.compile(r"^([\s*#]*(?:Step )?)\d{1,2}(?=[.):]\W)", regex.MULTILINE)
_IDENTIFIER = regex.compile(r"(?<![\w-])--[a-z][\w-]+|\b[a-z]+(?:_[a-z]+)+\b")
_STARTS_SENTENCE = regex.compile(
    r"(?r)(?:^|(?<!\b(?:Dr|Mrs?|Ms|Prof|St))[.!?:;\n\"“„«(#|-])[\W_]*$"
)
_GERMAN_OPENER = regex.compile(  # articles, pronouns, prepositions and adjectives
    r"\w{1,3}|nach|laut|beim|eine|(?:dies|jed|[kmsd]?ein|ihr|unser|all|welch)\w{0,2}|\w+(?:e[mnrs]?|lich|ig)|durch|wegen"
)
_NO_NAMES = frozenset(["i", "furthermore", "moreover", "alternatively", "nevertheless"])
_SAYS_IT_IS_ABSENT = regex.compile(
    r"""\b(?:text|passage|document|context|information|excerpt)s?\b[^.]{0,40}
        \b(?:do(?:es)?\ ?n[o']t)\ (?:\w+\ )?
        (?:provide|mention|say|specify|state|contain|include|give)
      | \bn[o']t\ (?:\w+ly\ )?(?:mentioned|stated|specified|provided|given|found)\ in\ the
        \ (?:\w+\ )?(?:text|passage|document|context|information)
      | \bno\ (?:\w+\ )?(?:information|mention)\ (?:is\ )?(?:about|of|on|regarding|provided|given)
      | \b(?:cannot|can't)\ be\ (?:answered|determined)\b
      | (?:^\W*|\b(?:is|are)\ )not\ (?:\w+ly\ )?(?:stated|mentioned)\W*$""",
    regex.IGNORECASE | regex.VERBOSE,
)


def says_it_is_absent(sentence: str) -> bool:
    """Whether the model itself declines."""
    return bool(_SAYS_IT_IS_ABSENT.search(sentence))


class Facts:
    """The words and numbers of some texts, in every spelling in which an answer may give them."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._text = vocabulary, ""
        self._words, self._numbers, self._months = set[str](), set[str](), set[int]()

    def add(self, text: str) -> None:
        folded = [word.folded for word in find_words(text)]
        self._text += f"\n{text.casefold()}"
        self._words.update(folded, stems(folded))
        self._months.update(date.month for date in find_dates(text))
        self._numbers.update(str(int(hour) - 12) for hour in _CLOCK.findall(text))
        self._numbers.update(str(_ALSO_MEANS[word]) for word in folded if word in _ALSO_MEANS)
        for spelled in _SPELLED.findall(text):
            self._numbers.update(str(_value(one)) for one in (spelled, *spelled.split()))
        for number in {*_NUMBER.findall(text), *_NUMBER.findall(_THOUSANDS.sub("", text))}:
            self._numbers.update(_readings(number))

    def lacking(self, answer: str, is_cut: bool = False) -> list[str]:
        """The answer's names and numbers that are not among these. A cut one may end mid-word."""
        answer = _LIST_MARK.sub(r"\1", answer)
        found = [*self._numbers_in(answer), *self._names_in(answer)]
        found += [name for name in _IDENTIFIER.findall(answer) if name not in self._text]
        if is_cut:
            return [
                one for one in found if not (answer.endswith(one) and one.lower() in self._text)
            ]
        return found

    def _numbers_in(self, answer: str) -> Iterator[str]:
        for number in _NUMBER.findall(answer):
            is_held = {_plain(number), _plain(_THOUSANDS.sub("", number))} & self._numbers
            is_list = "," in number and {*map(_plain, number.split(","))} <= self._numbers
            if not (is_held or (is_list and not _THOUSANDS.search(number))):
                yield number
        for spelled in _SPELLED.findall(answer):
            if (value := _value(spelled)) > 1 and str(value) not in self._numbers:
                yield spelled

    def _names_in(self, answer: str) -> Iterator[str]:
        words, language = find_words(answer), language_of(answer)
        dated = [date for date in find_dates(answer) if date.month in self._months]
        capitals = [word for word in words if answer[word.start].isupper()]
        for n, word in enumerate(capitals):
            if self._has(word, language) or any(d.start <= word.start < d.end for d in dated):
                continue
            spelled = answer[word.start : word.end]
            starts = bool(_STARTS_SENTENCE.search(answer, max(0, word.start - 16), word.start))
            if language == "en":
                could_be_plain = starts or spelled.isupper()
                is_name = not (could_be_plain and self._vocabulary.is_common_word(word.folded))
            elif language == "de":  # every noun has a capital, but two in a row are a name
                before = capitals[n - 1] if n else None
                follows = bool(before and answer[before.end : word.start] == " ")
                is_name = follows and (n > 1 or not _GERMAN_OPENER.fullmatch(capitals[0].folded))
            else:
                is_name = not starts
            if is_name and word.folded not in _NO_NAMES and len(spelled) > 1:
                yield spelled

    def _has(self, word: Word, language: str) -> bool:
        if word.folded in self._words or stems([word.folded])[0] in self._words:
            return True
        root = word.folded[: max(4, len(word.folded) - 2)]  # other languages inflect their names
        return language != "en" and any(held.startswith(root) for held in self._words)


def _plain(number: str) -> str:
    """In ASCII digits, with a point, and without the zeros that say nothing."""
    digits = "".join(str(int(one)) if one.isdigit() else "." for one in number)
    whole, _, fraction = digits.partition(".")
    says_something = "." in fraction or fraction.strip("0") or len(fraction) == 3  # 12,000
    fraction = fraction if says_something else ""
    return f"{whole.lstrip('0') or 0}.{fraction}".rstrip(".")


def _readings(number: str) -> set[str]:
    """4.3.2026 and 1,2,3 are also their parts, and version 3.11.2 is also 3.11."""
    parts = regex.split("[.,]", number)
    is_decimal = "." in number and len(parts[-1]) != 3
    readings = {number, number.removesuffix("0") if is_decimal else number}
    if len(parts) > 2 and not _THOUSANDS.search(number):
        readings |= {*parts, ".".join(parts[:2])}
    return set(map(_plain, readings))


def _value(spelled: str) -> int:
    total = part = 0
    for word in regex.findall(r"\w+", spelled.lower()):
        if (value := _VALUES.get(word, 0)) == 1000:
            total, part = total + max(part, 1) * value, 0
        else:
            part = max(part, 1) * value if value == 100 else part + value
    return total + part
