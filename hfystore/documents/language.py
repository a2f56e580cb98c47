"""A text's language, as far as its script and its commonest words show it.

Language identifiers name some language for any text. Here keywords, tables and code must count as
English unless something speaks against that.
"""

from collections import Counter

import regex

_COMMON_WORDS = {
    "en": "the of and to is in that it for with are was on be this not you what how does do my a i",
    "de": "der die das und ist nicht ein eine den dem mit von zu im wird für auf wie ich wann sind",
    "es": "el la los las que y en es un una por con para del se cuál qué cómo cuándo cuánto de su",
    "fr": "le la les et est des un une du que pour dans pas sur au je quel quelle de en qui sont",
    "it": "il lo gli che di è per non una con del della sono come quale quando nel alla la un",
    "pt": "os que não uma um para com do da dos é em qual como quando são na de o",
    "nl": "het een van en is dat niet op te voor met zijn wat hoe ik wordt de",
    "pl": "się nie jest na że jak czy dla przez jaki oraz od są w z",
    "sv": "och att är det som en på för med inte av hur vad til og er ikke",
    "id": "yang dan di untuk dengan ini itu tidak dari adalah apa berapa pada",
}
_LANGUAGES_OF: dict[str, list[str]] = {}
for _language, _words in _COMMON_WORDS.items():
    for _word in _words.split():
        _LANGUAGES_OF.setdefault(_word, []).append(_language)

_SCRIPTS = {"Cyrillic": "ru", "Greek": "el", "Devanagari": "hi", "Arabic": "ar", "Han": "zh"}
_IN_SCRIPT = {code: regex.compile(rf"\p{{{script}}}") for script, code in _SCRIPTS.items()}
_WORD, _NOT_LATIN = regex.compile(r"\p{L}+"), regex.compile(r"(?V1)[\p{L}--\p{Latin}]")
_SAMPLE = 2000  # characters
OTHER = "und"


def language_of(text: str, default: str = "en") -> str:
    """An ISO 639 code, or `default` if nothing shows it. A script stands for its main language.

    >>> [language_of(text) for text in ("git stash pop", "Wann ist die Feier?", "Где это?")]
    ['en', 'de', 'ru']
    """
    words = _WORD.findall(text := text[:_SAMPLE].lower())
    letters = sum(map(len, words))
    if not text.isascii() and len(_NOT_LATIN.findall(text)) > letters / 4:
        counts = Counter({code: len(script.findall(text)) for code, script in _IN_SCRIPT.items()})
        ((code, count),) = counts.most_common(1)
        return code if count > letters / 4 else OTHER
    votes = Counter(code for word in set(words) for code in _LANGUAGES_OF.get(word, ()))
    accented = sum(not word.isascii() for word in words)
    best = max(_COMMON_WORDS, key=votes.__getitem__)  # English wins a tie
    if best != "en" and votes[best] + bool(accented) >= max(2, min(len(words) / 12, 4)):
        return best
    if votes["en"]:
        return "en"
    return OTHER if accented > len(words) / 5 else default
