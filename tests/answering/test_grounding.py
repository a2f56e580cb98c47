"""No name or number reaches the user unless the evidence has it."""

import pytest

from hfystore.answering.grounding import Facts, says_it_is_absent
from hfystore.answering.text import AnswerText

EVIDENCE = """Boats
The launch is called the Marram Belle. She is eleven metres long and cost 12,500 crowns.
Dinner is at 18:45 on Tuesdays. 2026-03-04: the swell was 1.80 metres in version 3.11.2.
Pass --dry-run or set max_speed. Паром уходит из Мурманска. Die Fähre legt in Kiel ab."""


@pytest.fixture
def facts(real_handbook):
    (known := Facts(real_handbook.encoder.model.vocabulary)).add(EVIDENCE)
    return known


@pytest.mark.parametrize(
    "answer",
    [
        "According to the text, the Marram Belle is 11 metres long.",
        "However, it cost 12500 crowns. Yes, I am sure.",
        "Dinner is at 6:45 PM each Tuesday.",
        "On March 4, 2026 the swell was 1.8 metres, in version 3.11.",
        "1. Pass `--dry-run`.\n2. Set max_speed.",
        "Согласно тексту, паром идёт в Мурманск.",
        "Die Antwort ist, dass die Fähre in Kiel ablegt.",
    ],
)
def test_facts_may_be_spelled_another_way(facts, answer):
    assert facts.lacking(answer) == []


@pytest.mark.parametrize(
    ("answer", "invented"),
    [
        ("The launch is 14 metres long.", "14"),
        ("It carries twenty-four people.", "twenty-four"),
        ("It cost 500 crowns.", "500"),
        ("The swell was 1.9 metres.", "1.9"),
        ("It is named after Queen Belle.", "Queen"),
        ("Paris is where it was built.", "Paris"),
        ("Dinner is on Friday.", "Friday"),
        ("Pass --force to it.", "--force"),
        ("Паром уходит из Архангельска.", "Архангельска"),
        ("Die Fähre wird von Anna Schmidt gesteuert.", "Schmidt"),
        ("长度是 ١٤ 米。", "١٤"),
    ],
)
def test_an_invented_name_or_number_is_found(facts, answer, invented):
    assert facts.lacking(answer) == [invented]


def test_a_round_number_is_not_its_first_digits_and_a_german_name_may_come_first(facts):
    assert facts.lacking("It cost 11,000 crowns, or 1,000.") == ["11,000", "1,000"]
    assert facts.lacking("Anna Schmidt ist die Direktorin der Fähre.") == ["Schmidt"]


def test_the_model_may_decline_in_its_own_words():
    assert says_it_is_absent("The text does not provide specific information about the price.")
    assert says_it_is_absent("The price is not mentioned in the provided text.")
    assert not says_it_is_absent("The station does not provide binoculars.")


def shown(bank, facts, written, ran_out=False):
    model = bank.encoder.model
    text, pieces = AnswerText(model, (), facts), []
    for token in model.vocabulary.ids(written):
        pieces += [] if text.is_over else text.add(token)
    pieces += text.finish(ran_out)
    assert "".join(pieces) == text.shown
    return text.shown, text.is_refused, text.is_cut


def test_no_piece_of_a_sentence_with_an_invention_is_streamed(real_handbook, facts):
    sound = "It is the Marram Belle. She is eleven metres long."
    assert shown(real_handbook, facts, sound) == (sound, False, False)
    assert shown(real_handbook, facts, f"{sound} Dr. Ode owns her. Yes.") == (sound, False, True)
    assert shown(real_handbook, facts, f"It is Dr. Ode. {sound}") == ("", True, False)
    assert shown(real_handbook, facts, "Run this:\n\n```\ngo --fast\n```") == ("", True, False)
    assert shown(real_handbook, facts, "It is the Mar", True) == ("It is the Mar", False, True)
