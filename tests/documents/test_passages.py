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
