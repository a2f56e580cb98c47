"""The default models, on the example handbook and on small banks of notes."""

import re
import shutil

import pytest
from tiny import HANDBOOK

from hfystore import Bank, Document

LAUNCH = [("What is the survey launch called?", "The survey launch is called the Marram Belle.")]


@pytest.fixture
def notes(tmp_path, real_handbook):
    """An empty bank that shares the loaded models."""
    with Bank.open(shutil.copytree(real_handbook.path, tmp_path / "notes")) as bank:
        bank.edition.loaded = real_handbook.encoder
        bank.clear()
        yield bank


@pytest.mark.parametrize(
    ("question", "fact", "file"),
    [
        ("What is the survey launch called?", "Marram Belle", "boats.md"),
        ("How many days of annual leave do staff get?", "34", "leave.md"),
        ("emergency radio channel", "73", "emergencies.txt"),
        ("What is harbour pie made with?", "samphire", "kitchen.md"),
    ],
)
def test_injected_states_bring_facts_that_the_model_lacks(real_handbook, question, fact, file):
    answer = real_handbook.ask(question, max_new_tokens=40)
    assert fact in answer.text
    assert answer.citations[0].source.endswith(file)
    assert fact not in real_handbook.ask(question, inject="none", max_new_tokens=40).text


def test_one_threshold_serves_short_long_and_off_topic_queries(real_handbook):
    long = (
        "I am going to start work at the station next month and I would like to plan my journey "
        "well ahead, so could you tell me on which days the ferry to Orrowmere leaves from Port "
        "Askel, how long the crossing takes, and how many kilograms of luggage each passenger may "
        "bring on board, and through whom I should book it?"
    )
    short, long, stray = (
        hits[0].score
        for hits in real_handbook.search_many(["lantern days", long, "Who painted the Mona Lisa?"])
    )
    assert min(short, long) > 0.22 > stray


def test_off_topic_questions_are_declined(real_handbook):
    questions = [
        "Who painted the Mona Lisa?",
        "What is the capital of Peru?",
        "How do I sort a list in Python?",
    ]
    assert all(answer.abstained for answer in real_handbook.ask_many(questions))


@pytest.mark.parametrize(
    ("neat", "hasty"),
    [
        ("Where is Orrowmere's ferry from?", "where is orrowmère's ferry from"),
        ("What is Old Thistle?", "WHAT IS OLD THISTLE"),
        ("When is Burrow Field closed?", "when is burrow field closed"),
    ],
)
def test_case_accents_and_the_question_mark_do_not_change_the_source(real_handbook, neat, hasty):
    one, other = real_handbook.ask_many([neat, hasty], max_new_tokens=20)
    assert one.citations[0].id == other.citations[0].id


def test_a_follow_up_is_understood_and_a_new_topic_is_not_held_back(real_handbook):
    def source(question, **options):
        answer = real_handbook.ask(question, max_new_tokens=24, **options)
        return "" if answer.abstained else answer.citations[0].source

    assert re.search("(eleven|11) met", real_handbook.ask("How long is it?", history=LAUNCH).text)
    assert source("When is dinner served?", history=LAUNCH).endswith("kitchen.md")
    assert source("Who painted the Mona Lisa?", history=LAUNCH) == ""


def test_a_long_answer_can_retrieve_again(real_handbook, monkeypatch):
    contexts, retriever = [], real_handbook.edition.retriever
    recollect = retriever.recollect
    monkeypatch.setattr("hfystore.edition.Edition.retriever", retriever)
    monkeypatch.setattr(
        retriever,
        "recollect",
        lambda text, context, *rest: contexts.append(context) or recollect(text, context, *rest),
    )
    options = {"max_new_tokens": 60, "system": "Answer at length.", "abstain": False}
    answer = real_handbook.ask(
        "Describe the boats and their limits in detail.", retrieve_every=5, **options
    )
    assert contexts[0] == []
    assert len(contexts) > 1
    assert all(answer.text.startswith(so_far) for (so_far,) in contexts[1:])
    assert len({(hit.id, hit.start, hit.end) for hit in answer.citations}) == len(answer.citations)


def test_questions_in_other_words_find_their_passage(real_handbook):
    wanted = {
        "how much vacation": "leave.md",
        "where does the electric come from": "power.md",
        "can i bring my kitten": "questions.jsonl",
        "wifi name": "first-week.html",
        "getting money back for things I bought": "expenses.txt",
    }
    found = real_handbook.search_many(list(wanted), k=1)
    assert [hit.source.rpartition("/")[2] for (hit,) in found] == list(wanted.values())


def test_the_wording_does_not_get_a_question_declined(real_handbook):
    facts = {
        "How much holiday do I get?": "34",
        "When is supper?": "18:45",
        "wehn does the fery leav Port Askel": "07:35",
    }
    for answer, fact in zip(real_handbook.ask_many(list(facts)), facts.values(), strict=True):
        assert fact in answer.text
        assert fact in answer.citations[0].text


def test_a_fact_that_the_right_subject_lacks_is_declined(real_handbook):
    questions = [
        "Who is the station's director?",
        "How much does the ferry cost?",
        "How many weeks of parental leave do staff get?",
    ]
    answers = real_handbook.ask_many(questions)
    assert [(answer.abstained, answer.citations) for answer in answers] == [(True, [])] * 3
    assert answers[1].closest[0].source.endswith("ferry.txt")
    stream = real_handbook.stream(questions[0])
    assert (stream.citations, list(stream)) == ([], [answers[0].text])


def test_an_answer_that_is_forced_out_is_not_cited(real_handbook):
    answer = real_handbook.ask("In what year was the Eiffel Tower finished?", abstain=False)
    assert (bool(re.search(r"\d{4}", answer.text)), answer.citations) == (True, [])


@pytest.mark.parametrize("said", ["hi", "thanks!", "Good morning"])
def test_small_talk_has_no_citations(real_handbook, said):
    answer = real_handbook.ask(said, max_new_tokens=8)
    assert (bool(answer.text), answer.abstained, answer.citations) == (True, False, [])


def test_a_note_answers_in_the_first_person(notes):
    notes.add(["I work as a nurse.", "My sister plays the oboe."])
    assert "nurse" in notes.ask("What is my job?").text


def test_of_two_notes_in_conflict_both_are_read_and_the_later_answers(notes):
    old = Document("I live in York.", "old", updated="2025-02-01")
    notes.add([Document("I moved to Leeds.", "new"), old, "My sister plays the oboe."])
    stream = notes.stream("Where do I live?")
    assert {hit.id for hit in stream.citations} == {"old", "new"}
    answer = stream.finish()
    assert ("Leeds" in answer.text, "York" in answer.text) == (True, False)


def test_a_term_comes_with_its_definition_and_a_row_is_answered(notes, tmp_path):
    terms = "<dl><dt>377:</dt><dd><p>Account warden. It owns the keys.</p></dd>"
    (tmp_path / "a.html").write_text(f"{terms}<dt>9:</dt><dd><p>Account cook.</p></dd></dl>")
    rows = "".join(f"| R-{n} | {200 + 3 * n} | {5000 + n} | {n % 7} |\n" for n in range(90))
    header = "| Rope | Length | Breaking load | Coils |\n|---|---|---|---|\n"
    (tmp_path / "b.md").write_text(f"# Ropes\n\n{header}{rows}")
    notes.ingest([tmp_path / "a.html", tmp_path / "b.md"])
    injected = notes.stream("What is the warden account's number?", abstain=False).citations
    assert re.search(r"377:\s+Account warden", injected[0].text)
    answer = notes.ask("What is the breaking load of rope R-73?")
    assert ("5073" in answer.text, "5073" in answer.citations[0].text) == (True, True)


def test_other_scripts_and_spellings_of_dates_are_found_clearly_and_answered(notes):
    wanted = {
        "متى يفتح المتحف": "يُفْتَحُ المَتْحَفُ يَوْمَ السَّبْتِ.",
        "ตลาดเปิดวันอะไร": "ตลาดเปิดทุกวันเสาร์ตอนเช้า",
        "박물관은 언제 문을 여나요?": "박물관은 토요일에 문을 엽니다.",
        "Когда открыт бассейн?": "Бассейн открыт по субботам.",
        "What was painted on 5 June 2026?": "2026-06-05: we painted the shed.",
    }
    others = ["2026-05-06: we painted the porch.", "2026-07-05: we painted the stairs."]
    others += [
        "يغادر الباص صباحا.",
        "รถเมล์ออกตอนเย็น",
        "버스는 아침에 떠납니다.",
        "Автобус уходит утром.",
    ]
    notes.add([*wanted.values(), *others])
    for (first, second), text in zip(
        notes.search_many(list(wanted), k=2), wanted.values(), strict=True
    ):
        assert (first.text, first.score > second.score + 0.05) == (text, True)
    assert [answer.abstained for answer in notes.ask_many(list(wanted), max_new_tokens=30)] == [
        False
    ] * 5


def test_a_filter_does_not_change_what_is_declined(notes):
    questions = ["When is supper?", "Who painted the Mona Lisa?", "How much does the ferry cost?"]
    notes.ingest(HANDBOOK, metadata={"book": 1})

    def matches():
        recollect, steps = notes.edition.retriever.recollect, notes.preset.steps
        return [recollect(one, (), steps, {"book": 1}, 0)[0].match for one in questions]

    alone = matches()
    notes.add(Document(f"Supper {n} costs less than the ferry.", str(n)) for n in range(300))
    assert matches() == pytest.approx(alone, abs=0.1)  # of log odds
    answers = notes.ask_many(questions, where={"book": 1}, max_new_tokens=20)
    assert [answer.abstained for answer in answers] == [False, True, True]


def test_another_model_declines_by_the_same_match(tmp_path):
    bank = Bank.create(tmp_path / "kb", "HuggingFaceTB/SmolLM2-135M-Instruct")
    bank.ingest(HANDBOOK)
    questions = ["When is supper?", "How much holiday do I get?", "Who painted the Mona Lisa?"]
    assert [bank.explain(one, k=3).has_evidence for one in questions] == [True, True, False]
