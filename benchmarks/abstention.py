"""How often `ask` declines answerable and off-topic questions, on banks of several sizes."""

import random
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from common import article_of, bank_of, held_out, parser
from timing import print_row

from hfystore import Bank
from hfystore.evaluation import beir


def declined(bank: Bank, questions: Sequence[beir.Question]) -> list[bool]:
    recollect, steps = bank.edition.retriever.recollect, bank.preset.steps
    return [
        not recollect(q.text, (), steps, None, 0, judge=True)[0].has_evidence for q in questions
    ]


def copy_documents(source: Bank, ids: list[str], target: Bank) -> None:
    """Banks of one model share their projection, so rows can move without being encoded again."""
    snapshot = source.store.table.latest()
    for at in range(0, len(ids), 256):
        rows = snapshot.rows_of_ids(ids[at : at + 256])
        target.store.table.replace(ids[at : at + 256], snapshot.dataset.take(rows))


def report(name: str, answerable: list[bool], off_topic: list[bool]) -> None:
    groups = {"answerable": answerable, "off-topic": off_topic}
    print_row(
        name, {f"{len(group)} {kind} declined": fmean(group) for kind, group in groups.items()}
    )


def main() -> None:
    given, chooser = parser(__doc__).parse_args(), random.Random(0)
    squad, scifact = bank_of(given, "squad-dev"), bank_of(given, "scifact")
    questions = held_out(given.data / "squad-dev")
    paragraph = {question.id: next(iter(question.relevant)) for question in questions}
    with tempfile.TemporaryDirectory() as folder:
        bank = Bank.open(shutil.copytree(squad.path, f"{folder}/bank"))
        ids = [str(document.id) for document in scifact.list(limit=5000 - len(bank))]
        copy_documents(scifact, ids, bank)
        unrelated = beir.read_questions(given.data / "hotpotqa-100")
        report(
            "5,000: SQuAD and SciFact", declined(bank, questions[:400]), declined(bank, unrelated)
        )

        for size, banks in ((10, 20), (1, 100)):
            answerable, off_topic = [], []
            for _ in range(banks):
                ids = chooser.sample(sorted(set(paragraph.values())), size)
                bank.clear()
                copy_documents(squad, ids, bank)
                articles = set(map(article_of, ids))
                own = [q for q in questions if paragraph[q.id] in ids]
                others = [q for q in questions if article_of(paragraph[q.id]) not in articles]
                answerable += declined(bank, own[: 400 // banks])
                off_topic += declined(bank, chooser.sample(others, 400 // banks))
            report(f"{size}: SQuAD paragraphs", answerable, off_topic)
    claims = declined(scifact, beir.read_questions(given.data / "scifact"))
    report("5,183: SciFact", claims, strays := declined(scifact, questions[:400]))
    titles = {document.id: document.title for document in squad.list(limit=len(squad))}
    let_in = Counter(
        titles[paragraph[q.id]] for q, no in zip(questions, strays, strict=False) if not no
    )
    print_row("  most often let in", {str(title): n for title, n in let_in.most_common(6)})


if __name__ == "__main__":
    main()
