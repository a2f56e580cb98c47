"""The default model on the example handbook."""

import pytest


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
    one, other = real_handbook.ask_many([neat, hasty], max_new_tokens=1)
    assert one.citations[0].id == other.citations[0].id


def test_a_follow_up_is_understood_and_a_new_topic_is_not_held_back(real_handbook):
    history = [
        ("What is the survey launch called?", "The survey launch is called the Marram Belle.")
    ]

    def source(question, **options):
        answer = real_handbook.ask(question, max_new_tokens=1, **options)
        return "" if answer.abstained else answer.citations[0].source

    assert not source("How big is it?").endswith("boats.md")
    assert source("How big is it?", history=history).endswith("boats.md")
    assert source("When is dinner served?", history=history).endswith("kitchen.md")
    assert source("Who painted the Mona Lisa?", history=history) == ""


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
