from hypothesis import given
from hypothesis import strategies as st

from hfystore.documents.passages import cut_passages
from hfystore.documents.sentences import sentence_spans

PIECES = [
    "# Top\n",
    "## Sub\n",
    "\n",
    "\r\n\r\n",
    " ",
    "One two. ",
    "Dr. Ode",
    "记忆。",
    "- item\n",
    "😀",
    "x" * 90,
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=6), max_size=60).map("".join)


def words(text):
    return len(text.split())


def cut(text, limit=100, count=words):
    return [(text[p.start : p.end], p.headings) for p in cut_passages(text, count, limit)]


@given(TEXTS, st.integers(4, 200))
def test_passages_tile_the_text_within_the_limit(text, limit):
    def letters(piece):
        return len("".join(piece.split()))

    passages = [passage for passage, _ in cut(text, limit, letters)]
    assert "".join(passages) == text
    assert max(map(letters, passages)) <= limit
    assert all(passage.strip() for passage in passages) or not text.strip()


@given(TEXTS)
def test_sentences_tile_the_text(text):
    assert "".join(text[start:end] for start, end in sentence_spans(text)) == text


def test_a_wrapped_line_is_one_sentence_and_a_list_item_is_its_own():
    text = "It costs 3.5 crowns,\nsaid Dr. Ode. Bring:\n- rope\n- boots\n"
    assert [text[a:b].strip() for a, b in sentence_spans(text)] == [
        "It costs 3.5 crowns,\nsaid Dr. Ode.",
        "Bring:",
        "- rope",
        "- boots",
    ]


def test_a_long_paragraph_is_cut_at_sentence_bounds():
    passages = cut("The tide came in again. " * 50)
    assert len(passages) == 3
    assert all(passage.endswith("again. ") for passage, _ in passages)


def test_passages_restart_at_headings_and_know_them():
    text = "Intro.\n\n# A\n\n## B\nText.\n```\n# code\n```\n## C\nMore.\n\nD\n=\nEnd."
    assert [headings for _, headings in cut(text)] == [(), ("A", "B"), ("A", "C"), ("D",)]


def test_front_matter_is_no_heading():
    assert cut("---\ntitle: Notes\n---\nText.") == [("---\ntitle: Notes\n---\nText.", ())]


def test_an_edit_changes_only_its_own_passage():
    paragraphs = [f"Paragraph {n} goes on. " * 20 for n in range(9)]
    before = cut("\n\n".join(paragraphs))
    paragraphs[2] += "And one more sentence."
    assert len(set(cut("\n\n".join(paragraphs))) - set(before)) == 1


def test_a_wide_space_before_a_full_stop_is_a_space():
    assert sentence_spans("Take vitamin A\xa0. Then rest.") == sentence_spans(
        "Take vitamin A . Then rest."
    )


def test_stray_quotation_marks_do_not_join_sentences():
    text = 'The pipe is 6" wide. ' + "The tide came in again. " * 40 + 'The bolt is 2" long.'
    assert len(sentence_spans(text)) == 42


def contexts(text, limit=100):
    return [(text[p.start : p.end], p.context) for p in cut_passages(text, words, limit)]


def test_a_list_and_its_lead_in_and_code_stay_together():
    lead_in = "The tide came in again. " * 13 + "Pack these:\n\n"
    whole = f"{lead_in}- rope\n\n- boots\n\n```\npack --all\n\npack --list\n```\n\n"
    assert contexts(whole + "Then go. " * 30, 200)[0] == (whole, ())


def test_each_piece_of_a_long_table_has_whole_rows_and_knows_its_header():
    header = "| | Year |\n|---|---|\n| | 2025 |\n"
    rows = [f"| Shop {n} | {n} |\n" for n in range(60)]
    first, *others = contexts(f"Sales by shop:\n\n{header}{''.join(rows)}")
    assert header in first[0]
    assert len(others) > 2
    for text, context in others:
        assert set(text.splitlines(keepends=True)) <= set(rows)
        assert context == ("Sales by shop:", " ".join(header.split()))


def test_a_definition_starts_a_passage_and_a_long_one_keeps_its_term():
    short = "--quiet\n  " + "Say less. " * 12 + "\n\n"
    long = "--force\n" + "".join(f"  {'It goes on. ' * 10}\n\n" for _ in range(4))
    first, second, *rest = contexts(short + long)
    assert (first, second[0].startswith("--force\n  It goes on.")) == ((short, ()), True)
    assert {context for _, context in rest} == {("--force",)}


def test_other_languages_keep_their_sentences():
    for whole in (
        "Die Feier ist am 3. Oktober, wie im 19. Jahrhundert. ",
        "Это было в 1990 г. в Москве. ",
    ):
        assert sentence_spans(whole * 2) == [(0, len(whole)), (len(whole), 2 * len(whole))]
