"""The evaluation sets, in halves: settings are chosen on one, and reported on the other."""

import ast
import json
import random
import re
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hfystore import Document
from hfystore.documents.readers import load, read
from hfystore.evaluation import beir
from hfystore.evaluation.measures import answers_match

QUESTIONS = Path(__file__).parent / "questions"
HALVES = ("tune", "report")
ENGLISH = (
    *("nq-qed", "nq-qed-typos", "clapnq-dev", "manuals", "code", "fairytaleqa", "arguana-100"),
    *("hotpotqa-100", "squad-dev", "scifact"),
)
LANGUAGES = {"xquad-es": "spanish", "xquad-zh": "chinese"}
# Below the folder of Debian's docs: each manual's own folder, and the pages that are used.
MANUALS = {
    "python": (
        "python3.11/html",
        r"tutorial/.*|faq/(programming|general|library|design)|using/cmdline|library/(stdtypes"
        r"|functions|re|json|csv|datetime|pathlib|shutil|subprocess|argparse|collections|itertools"
        r"|random|logging|os\.path|sqlite3|struct|tempfile|threading|venv|time|math|functools"
        r"|string|glob|zipfile|hashlib|dataclasses)",
    ),
    "git": (
        "git-doc",
        r"git-(add|archive|bisect|blame|branch|checkout|cherry-pick|clean|clone|commit|config|diff"
        r"|fetch|gc|grep|init|log|merge|mv|pull|push|rebase|reflog|remote|reset|restore|revert|rm"
        r"|stash|status|submodule|switch|tag|worktree)"
        r"|git(ignore|attributes|hooks|revisions|faq|tutorial)",
    ),
    "postgresql": (
        "postgresql-doc-15/html",
        r"(tutorial|ddl|dml|queries|datatype|indexes|runtime-config|backup|auth)-.*|limits"
        r"|app-(psql|pgdump)|functions-(string|datetime|math|aggregate)|routine-vacuuming"
        r"|sql-(copy|insert|createindex|altertable|truncate|createrole|explain)",
    ),
}


@dataclass(frozen=True)
class Question:
    text: str
    documents: Sequence[str] = ()  # the ids of those that answer it; none if the answer is absent
    answers: Sequence[str] = ()  # any of these is right
    patterns: Sequence[str] = ()  # or all of these must match
    quotes: Sequence[str] = ()  # if given, the passages that hold them answer it
    kind: str = ""
    options: dict = field(default_factory=dict)  # of `ask`: its filter or its history

    def is_right(self, answer: str) -> bool:
        if self.patterns:
            return all(re.search(pattern, answer, re.IGNORECASE) for pattern in self.patterns)
        return answers_match(answer, self.answers)

    def is_answered_in(self, id_: str, text: str) -> bool:
        """Whether some text of a document holds the answer."""
        if any(quote in text for quote in self.quotes):
            return True
        says_it = not (self.patterns or self.answers) or self.is_right(text)
        return id_ in self.documents and says_it and self.kind != "yes-no"

    def target_in(self, id_: str, text: str) -> str | None:
        """Which of its quotes, or else of its documents, a passage is."""
        if self.quotes:
            return next((quote for quote in self.quotes if quote in text), None)
        return id_ if id_ in self.documents else None


@dataclass(frozen=True)
class Corpus:
    """What goes into one bank, and one half of the questions on it."""

    name: str
    documents: list[Document]
    questions: list[Question]


def corpora(name: str, half: str, data: Path, manuals: Path, most: int) -> Iterator[Corpus]:
    """Of a large set, a seeded sample of `most` questions. A set for fitting has no halves."""
    side = HALVES.index(half)
    if name.startswith(("manuals", "everyday")):
        records = _records(QUESTIONS / f"{name}.jsonl")
        kept = slice(None) if name.endswith("-fitting") else slice(side, None, 2)
        if name.startswith("manuals"):
            yield from (_manual(one, manuals, records, kept) for one in MANUALS)
        else:
            yield from map(_notes, records[kept])
    else:
        corpus = _code(side) if name == "code" else _public(name, data, side)
        order = random.Random(0).sample(corpus.questions, len(corpus.questions))
        yield replace(corpus, questions=order[:most])


def article_of(id_: str) -> int:
    """SQuAD's paragraphs have ids such as a12-p3."""
    return int(id_[1:].split("-")[0])


def _records(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def _public(name: str, data: Path, side: int) -> Corpus:
    folder = data / name.removesuffix("-typos")
    documents = list(beir.read_corpus(folder))
    questions = [
        Question(one.text, [id_ for id_, grade in one.relevant.items() if grade > 0], one.answers)
        for one in beir.read_questions(folder)
    ]
    if "quad" in name:  # XQuAD's questions are among SQuAD's, so they are split alike
        questions = [one for one in questions if article_of(one.documents[0]) % 2 == side]
    else:
        questions = questions[side::2]
    if name.endswith("-typos"):
        questions = [replace(one, text=_mistyped(one.text)) for one in questions]
    if name == "clapnq-dev":
        absent = _records(folder / "unanswerable.jsonl")[side::2]
        questions += [Question(record["text"]) for record in absent]
    if name == "tatqa-dev":  # a question assumes its excerpt
        documents = [replace(one, metadata={"excerpt": one.id}) for one in documents]
        questions = [replace(q, options={"where": {"excerpt": q.documents[0]}}) for q in questions]
    return Corpus(folder.name, documents, questions)


def _mistyped(text: str) -> str:
    """Two of its longer words lose, double, swap or change a letter."""
    chance, words = random.Random(text), text.split()
    longer = [n for n, word in enumerate(words) if len(word) >= 5 and word.isalpha()]
    for n in chance.sample(longer, min(2, len(longer))):
        word, at = words[n], chance.randrange(1, len(words[n]) - 1)
        letter, after, other = word[at], word[at + 1], chance.choice("aeiourstn")
        slip = chance.choice([after, 2 * letter + after, after + letter, other + after])
        words[n] = word[:at] + slip + word[at + 2 :]
    return " ".join(words)


def _manual(name: str, docs: Path, records: list[dict], kept: slice) -> Corpus:
    folder, pages = MANUALS[name]
    documents = []
    for path in sorted((docs / folder).rglob("*.html")):
        if re.fullmatch(pages, (id_ := path.relative_to(docs / folder).as_posix())[:-5]):
            documents += [Document(page.text, id_, page.title) for page in read(load(path))]
    if not documents:
        raise SystemExit(f"{docs / folder} lacks the manual: docs/benchmarks.md says how to get it")
    records = [one for one in records if one["manual"] == name][kept]
    questions = [
        Question(one["question"], one["pages"], (), one["patterns"], one["quotes"], one["kind"])
        for one in records
    ]
    return Corpus(name, documents, questions)


def _notes(record: dict) -> Corpus:
    documents = [
        Document(one["text"], str(n), one["title"]) for n, one in enumerate(record["documents"])
    ]
    questions = [
        Question(
            one["question"],
            documents=[] if one["document"] is None else [str(one["document"])],
            patterns=one["patterns"],
            kind=record["language"],
            options={"history": one["history"]} if one.get("history") else {},
        )
        for one in record["questions"]
    ]
    return Corpus(f"everyday-{record['name']}", documents, questions)


def _code(side: int) -> Corpus:
    """Functions of Python's own library without their docstrings, whose first sentence asks."""
    found: dict[str, Document] = {}
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.FunctionDef) and (about := ast.get_docstring(node)):
                asked = " ".join(re.split(r"\.\s|\n\n", about)[0].split())
                node.body = node.body[1:]
                code = ast.unparse(node)
                if len(asked.split()) >= 5 and node.name not in asked and 150 <= len(code) <= 1200:
                    id_ = f"{path.name}:{node.lineno}"
                    found.setdefault(asked, Document(code, id_, source=path.name))
    questions = [Question(asked, [str(document.id)]) for asked, document in found.items()]
    return Corpus("code", list(found.values()), questions[side::2])
