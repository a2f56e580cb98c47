"""Dates in a text, however they are spelled, so that "4 March 2026" finds 2026-03-04."""

from collections.abc import Iterator
from typing import NamedTuple

import regex

# English, German, French, Spanish, Italian, Portuguese, Dutch and Russian.
_MONTHS = (
    "january jan januar janvier enero gennaio janeiro januari января",
    "february feb februar février febrero febbraio fevereiro februari февраля",
    "march mar märz mars marzo março maart марта",
    "april apr avril abril aprile апреля",
    "may mai mayo maggio maio mei мая",
    "june jun juni juin junio giugno junho июня",
    "july jul juli juillet julio luglio julho июля",
    "august aug août agosto augustus августа",
    "september sep sept septembre septiembre settembre setembro сентября",
    "october oct oktober octobre octubre ottobre outubro октября",
    "november nov novembre noviembre novembro ноября",
    "december dec dezember décembre diciembre dicembre dezembro декабря",
)
_NUMBER_OF = {name: n for n, names in enumerate(_MONTHS, 1) for name in names.split()}
_DAY, _YEAR = r"(?<day>[0-3]?[0-9])(?:st|nd|rd|th|er|\.)?", r"(?<year>[12][0-9]{3})"
_NAME, _THEN_YEAR = r"(?<name>\L<months>)\b\.?", rf"(?:(?: ?,)?(?: de| of)? {_YEAR})?"
_SPELLINGS = (
    rf"{_YEAR}[-/.年](?<month>[01]?[0-9])[-/.月](?<day>[0-3]?[0-9])",
    rf"(?<day>[0-3]?[0-9])\.(?<month>[01]?[0-9])\.{_YEAR}",
    rf"(?<either>[0-3]?[0-9])[-/](?<either>[0-3]?[0-9])[-/]{_YEAR}",
    rf"{_DAY}[ -](?:of |de )?{_NAME}(?:-{_YEAR}|{_THEN_YEAR})",
    rf"{_NAME} (?:the )?{_DAY}{_THEN_YEAR}",
)
_DATE = regex.compile(
    rf"(?<![\p{{Latin}}0-9.])(?:{'|'.join(_SPELLINGS)})(?![0-9])",
    regex.IGNORECASE,
    months=list(_NUMBER_OF),
)
_HAS_DIGIT = regex.compile("[0-9]").search


class Date(NamedTuple):
    year: int | None
    month: int
    day: int
    start: int
    end: int

    @property
    def names(self) -> list[str]:
        """What it has in common with other mentions of that day, with or without the year."""
        day = f"{self.month:02}-{self.day:02}"
        return [day] if self.year is None else [day, f"{self.year}-{day}"]


def find_dates(text: str) -> Iterator[Date]:
    """3/4/2026 is both of the dates that it can be.

    >>> [date.names[-1] for date in find_dates("4th of March 2026, Oct. 3, 13/4/2026")]
    ['2026-03-04', '10-03', '2026-04-13']
    """
    for match in _DATE.finditer(text) if _HAS_DIGIT(text) else ():
        year = int(match["year"]) if match["year"] else None
        if either := list(map(int, match.captures("either"))):
            readings = {(either[0], either[1]), (either[1], either[0])}
        else:
            named = _NUMBER_OF.get((match["name"] or "").lower(), 0)
            readings = {(named or int(match["month"] or 0), int(match["day"]))}
        for month, day in sorted(readings):
            if 1 <= month <= 12 and 1 <= day <= 31:
                yield Date(year, month, day, *match.span())
