"""Some questions ask for a value of a known type. Evidence without any such value cannot answer.

A small model gives the nearest number all the same: "The ferry costs 26 kilograms".
"""

import regex

from hfystore.documents.language import language_of

_NUMBER = r"(?:\d|\b(?:one|two|three|four|five|six|seven|eight|nine|ten|twelve|half|\w+ty)\b)"
# For each type: how a question asks for it, and any sign that a text may give it.
_TYPES = {
    "a price": (
        r"how much (?:do|does|did|is|are|was|will|would)\b.{0,80}\b(?:cost|charge|pay|earn|worth)\b"
        r"|how expensive|\bwhat (?:do|does|did|will|would)\b.{0,80}\b(?:cost|charge)\b"
        r"|set (?:me|us) back"
        r"|\b(?:price|fee|fare|salary|wage|rent|premium)s?\b(?= (?:of|for|per)\b|\W*$)|\bcost\W*$",
        r"\p{Sc}|\b(?:cost|pric|charg|fee|fare|pay|paid|free|rent|salar|wage|earn|worth|spen|bill"
        r"|dollar|euro|pound|pence|cent|kron|franc|rupee|yen|yuan|peso|quid|buck|money|cash)"
        r"|\b(?:USD|EUR|GBP|CHF|[CN]AD|AUD|[SND][EOK]K|PLN|INR|JPY|kr|Rs)\b|\d[.,]\d{2,3}\b"
        r"|\d(?:[pk]\b| ?(?:/|per|each|an? |thousand|[mb]illion))",
    ),
    "a phone number": (r"\b(?:tele)?phone number|\bmobile number", r"\d(?:[ ().-]{0,2}\d){2}"),
    "a mail address": (r"\be-?mail address", r"@|\bmail"),
    "a weight": (
        r"how heavy|how much\b.{0,80}\bweighs?\b",
        rf"{_NUMBER}\W*(?:[kmµ]?g|kilo|gram|lbs?|pound|oz|ounce|t\b|ton|stone)|\b(?:weigh|mass|kg)",
    ),
    "a length": (
        r"how (?:tall|wide|deep|thick|far (?:is|are|away|from))\b",
        rf"{_NUMBER}\W*(?:[kcm]?m|kilo|centi|f[eo]+t|ft|in|yard|hour|[\"'′″])"
        r"|\b(?:tall|height|high|wid|deep|depth|far|distan|thick|away|level|[kcm]m\b)",
    ),
    "a time of day": (
        r"\bwhat time (?:is|does|do|did|will|are|was|should|can)\b",
        r"\d[:.h]\d\d|\d ?[ap]\.?m\b|\b(?:o.clock|noon|mid(?:day|night)|dawn|dusk|sun(?:rise|set)"
        rf"|morning|evening|afternoon|half past|(?:at|from|by|until|before|after) {_NUMBER})",
    ),
}
_COMPILED = [
    (regex.compile(asked, regex.IGNORECASE), regex.compile(given, regex.IGNORECASE))
    for asked, given in _TYPES.values()
]


def lacks_asked_type(question: str, evidence: str) -> bool:
    """Only English is judged.

    >>> lacks_asked_type("How much does it cost?", "Each passenger may bring 26 kilograms.")
    True
    >>> lacks_asked_type("How much does it cost?", "A return is £14.")
    False
    """
    is_lacking = any(
        asked.search(question) and not given.search(evidence) for asked, given in _COMPILED
    )
    return is_lacking and language_of(evidence) == "en"
