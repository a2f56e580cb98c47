"""The visible text of an HTML page, with its headings, lists and tables marked as in Markdown."""

import re
from collections.abc import Callable, Iterator

from selectolax.lexbor import LexborHTMLParser, LexborNode

from hfystore.documents.headings import headline
from hfystore.documents.readers.source import Item, Source

_UNSEEN = """script, style, template, noscript, svg, nav, [role=navigation], body [hidden],
    div.navheader, div.navfooter, a.headerlink"""  # DocBook's links; the ¶ of Sphinx and MkDocs
_BLOCKS = """address article aside blockquote caption details div fieldset figcaption figure
    footer form header hr main ol p section summary table ul"""
_AROUND = {
    **dict.fromkeys(_BLOCKS.split(), ("\n\n", "\n\n")),
    **dict.fromkeys(("td", "th"), (" ", " |")),
    **{f"h{level}": (f"\n\n{'#' * level} ", "\n\n") for level in range(1, 7)},
    **dict.fromkeys(("option", "button", "label"), (" ", " ")),
    "br": ("\n", ""),
    "li": ("\n- ", "\n"),
    "tr": ("\n|", "\n"),
}
_DEEPEST = 6  # definitions inside each other that are indented
_Step = str | Callable[[], None]


def read_page(source: Source) -> Iterator[Item]:
    text, title = read_html(source.lines().read())
    return source.whole(text, title or headline(text))


def read_html(markup: str) -> tuple[str, str | None]:
    """A page's text and its title."""
    page = LexborHTMLParser(markup)
    title = page.css_first("head > title")
    for unseen in reversed(page.css(_UNSEEN)):  # children before their parents
        unseen.decompose()
    for line_break in page.css("pre br"):
        line_break.replace_with("\n")
    for inner in page.css(":is(h1, h2, h3, h4, h5, h6) :is(div, p, br)"):  # a heading is one line
        inner.insert_before(" ")
        inner.unwrap(delete_empty=True)
    writer = _Writer()
    around: dict[str, tuple[_Step, _Step]] = {**_AROUND}
    around["dt"] = "\n\n", writer.end_term
    around["dl"] = "\n\n", writer.end_terms
    around["dd"] = writer.begin_definition, writer.end_definition
    pending: list[LexborNode | _Step] = [page.body] if page.body else []
    while pending:  # not recursive: pages can nest deeper than Python's stack
        node = pending.pop()
        if isinstance(node, str):
            writer.mark(node)
        elif callable(node):
            node()
        elif node.tag == "-text":
            writer.write(re.sub(r"\s+", " ", node.text()))
        elif node.tag == "pre":
            writer.mark("\n\n")
            writer.write(f"```\n{node.text().rstrip()}\n```", indented=False)
            writer.mark("\n\n")
        else:
            before, after = around.get(node.tag or "", ("", ""))
            if node.tag == "p" and node.parent and node.parent.tag in ("li", "td", "th", "dt"):
                before, after = " ", " "
            pending += [after, *reversed(list(node.iter(include_text=True))), before]
    return writer.text(), " ".join(title.text().split()) or None if title else None


class _Writer:
    """Joins text, with no more space between two pieces than the widest break asked for.

    A definition is indented right below its term.
    """

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._gap = ""
        self._depth = 0
        self._after_term = False

    def mark(self, mark: str) -> None:
        if mark.strip():
            self.write(mark)
        else:
            self._widen(mark)

    def write(self, piece: str, indented: bool = True) -> None:
        self._widen(piece[: len(piece) - len(piece.lstrip())])
        if piece.strip():
            gap = "\n" if self._after_term else self._gap
            starts_line = indented and gap.endswith("\n")
            self._pieces += [gap, "  " * min(self._depth, _DEEPEST) * starts_line, piece.strip()]
            self._gap, self._after_term = piece[len(piece.rstrip()) :], False

    def end_term(self) -> None:
        self._after_term = True

    def end_terms(self) -> None:
        self._widen("\n\n")
        self._after_term = False

    def begin_definition(self) -> None:
        self._widen("\n")
        self._depth += 1

    def end_definition(self) -> None:
        self.end_terms()
        self._depth -= 1

    def _widen(self, gap: str) -> None:
        self._gap = max(self._gap, gap, key=lambda space: (space.count("\n"), len(space)))

    def text(self) -> str:
        return "".join(self._pieces).strip()
