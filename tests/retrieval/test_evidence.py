"""What goes into the evidence, and what is cited of it."""

from hfystore import Document, File
from hfystore.answering.citations import cite
from hfystore.answering.options import AskOptions
from hfystore.answering.planner import Planner

FILLER = "Owls hoot at night. Cats purr. Rain fell on the hills. "


def plan(bank, question, **options):
    options = AskOptions(abstain=False, **options)
    return Planner(bank.edition.retriever, bank.preset, options).plan(question)


def evidence(bank, question, **options):
    return " … ".join(hit.text for hit in plan(bank, question, **options).sources)


def test_a_passage_that_fits_is_injected_whole(bank):
    bank.add([text := f"{FILLER}The ferry leaves at dawn. {FILLER}".strip()])
    assert evidence(bank, "When does the ferry leave?") == text


def test_a_cut_keeps_a_term_with_its_definition(bank):
    page = f"<p>{FILLER}</p><dl><dt>377:</dt><dd><p>{FILLER}Account warden.</p></dd></dl>"
    bank.ingest(File(page.encode(), "a.html"))
    found = evidence(bank, "warden account", evidence_tokens=1)
    assert (found[:4], found.endswith(" … Account warden.")) == ("377:", True)


def test_a_cut_keeps_a_lead_in_with_its_list_and_a_row_with_its_header(bank):
    items, header = "Pack for the crossing:\n- rope\n- boots", "| Gauge | Place |\n|---|---|"
    rows = "\n".join(f"| G{n} | {place} |" for n, place in enumerate(["Wall", "Gap", "Stack"]))
    bank.add([f"{FILLER * 3}{items}", f"{header}\n{rows}"])
    assert items in evidence(bank, "What do I pack for the crossing?", evidence_tokens=45, k=1)
    assert evidence(bank, "Stack", evidence_tokens=1) == f"{header} … | G2 | Stack |"


def test_a_cut_keeps_the_sentence_that_a_pronoun_points_to(bank):
    bank.add([f"{FILLER}The launch is red. She is eleven metres long. {FILLER}"])
    found = evidence(bank, "eleven metres", evidence_tokens=1)
    assert found == "The launch is red. She is eleven metres long."


def test_copies_count_once_and_crowd_nothing_out(bank):
    rule, exception = "Returns are taken for a month.", "Returns of sale goods are not taken."
    bank.add([Document(rule, f"copy{n}") for n in range(60)] + [Document(exception, "other")])
    bank.ingest([File(rule.encode(), f"rule ({n}).txt") for n in range(3)])
    hits = bank.search("returns are taken for a month", k=4)
    assert [hit.text for hit in hits] == [rule, exception, rule, rule]
    assert len(bank.search("returns", k=99)) == 64
    assert evidence(bank, "returns are taken for a month", alpha=1) == f"{rule} … {exception}"


def test_a_short_text_under_another_title_is_no_copy(bank):
    bank.add([Document("In stock.", title=name) for name in ("Kettle", "Toaster")] + ["A stock."])
    assert [hit.text for hit in bank.search("in stock", k=2)] == ["In stock."] * 2


def test_the_sentences_that_support_the_answer_are_cited(bank):
    bank.add([f"The ferry is slow. {FILLER}It sails on Tuesdays. {FILLER}Tickets cost 40 crowns."])
    chosen = plan(bank, question := "Tell me about the ferry").evidence
    cited = cite("The ferry sails on Tuesdays, for 40 crowns.", question, chosen)
    assert [hit.text for hit in cited] == ["It sails on Tuesdays.", "Tickets cost 40 crowns."]
    assert [hit.text for hit in cite("Yes.", question, chosen)] == ["The ferry is slow."]


def test_passages_under_one_title_do_not_crowd_out_the_rest_of_the_question(real_handbook):
    found = evidence(real_handbook, "What is the survey launch of Quillhaven Station called?")
    assert "Marram Belle" in found
