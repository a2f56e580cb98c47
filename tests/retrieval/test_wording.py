"""Queries as people type them."""

import pytest

from hfystore.answering.answer_types import lacks_asked_type
from hfystore.retrieval.dates import find_dates
from hfystore.retrieval.follow_up import standing_alone
from hfystore.retrieval.terms import find_words
from hfystore.retrieval.wording import is_asking, is_small_talk


def query(bank, text):
    return bank.edition.retriever.read(lambda one: one.query(one.questions([text])[0]))


@pytest.mark.parametrize(
    "spelled",
    ["2026-03-04", "4 March 2026", "Mar. 4th, 2026", "04.03.2026", "4. März 2026", "2026年3月4日"],
)
def test_a_date_has_one_name(spelled):
    assert [date.names for date in find_dates(f"On {spelled}, yes")] == [["03-04", "2026-03-04"]]


def test_versions_and_amounts_are_no_dates():
    assert not list(find_dates("Release 3.1.12 may cost 2026.5 or 1.2.3.2026; 40 march on."))


def test_names_that_look_like_question_words_keep_their_weight():
    def asking(text):
        return [word.folded for word in find_words(text) if is_asking(word, text)]

    assert asking("Who runs IT at the WHO, and is HER2 her job?") == ["who", "is", "her"]
    assert asking("WHO IS IT") == ["who", "is", "it"]


@pytest.mark.parametrize(
    "text", ["Когда открыт музей?", "Πότε ανοίγει το μουσείο;", "संग्रहालय कब खुलता है?"]
)
def test_other_alphabets_keep_the_models_signals(handbook, text):
    assert query(handbook, text).fragments == 0


def test_typing_mistakes_are_mended_and_other_words_are_not(real_handbook):
    def mended(text):
        return real_handbook.edition.retriever.read(lambda one: one.questions([text])[0].text)

    assert mended("is the fery from orrowmare or the harbuor") == (
        "is the ferry from orrowmere or the harbour"
    )
    for sound in ("the sherry and the berry", "TG-4 and fery_id", "los días de la semana"):
        assert mended(sound) == sound


def test_a_follow_up_takes_the_last_subject_and_a_whole_question_does_not():
    history = [("user", "Is there a rope course?"), ("assistant", "Yes.")]
    history += [("user", "When is it?"), ("assistant", "On Monday.")]
    assert standing_alone("Who leads it?", history) == "Who leads rope course Monday?"
    for whole in ("Who runs IT?", "How do I charge the radio battery when it runs low?"):
        assert standing_alone(whole, history) == whole


def test_a_question_is_never_taken_for_small_talk():
    assert not any(map(is_small_talk, ["morning count", "Is it good?", "hi, wifi?", "night ferry"]))


def test_ordinary_questions_are_not_taken_for_something_else():
    history = [("user", "What is the launch called?"), ("assistant", "It is the Belle.")]
    for question in ("What is the key that opens the shed?", "Is it safe to swim?"):
        assert standing_alone(question, history) == question
    assert not is_small_talk("How much is it for the night?")
    for question in ("How much paid leave do I get?", "What team is in charge of the boats?"):
        assert not lacks_asked_type(question, "The deck team gets 25 days of leave.")
