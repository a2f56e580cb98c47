import random

import pytest
from tiny import HANDBOOK

from hfystore import Bank, Document

QUERIES = ["When does the ferry leave?", "lantern days", "Which boat carries eight people?"]


def scores(hits):
    return {(hit.id, hit.start): hit.score for hit in hits}


def test_a_score_does_not_depend_on_the_other_hits(handbook):
    everything = scores(handbook.search(QUERIES[0], k=99))
    assert all(0 <= score <= 1 for score in everything.values())
    for options in ({"k": 1}, {"where": {"topic": "rules"}}, {"distinct": True}, {"exact": True}):
        some = scores(handbook.search(QUERIES[0], **options))
        assert some == pytest.approx({key: everything[key] for key in some}, abs=1e-6)


def test_the_order_of_insertion_changes_nothing(handbook):
    before, documents = scores(handbook.search(QUERIES[0], k=99)), handbook.list()
    handbook.clear()
    for document in reversed(documents):
        handbook.add([document])
    assert scores(handbook.search(QUERIES[0], k=99)) == pytest.approx(before, abs=0.005)


def test_search_many_equals_search(handbook):
    for query, hits in zip(QUERIES, handbook.search_many(QUERIES, k=99), strict=True):
        assert scores(hits) == pytest.approx(scores(handbook.search(query, k=99)), abs=0.005)
    assert handbook.search_many([]) == []


def test_rerank_scores_as_search_would_and_stores_nothing(bank):
    texts = [
        "The ferry leaves at dawn.",
        "Puffins nest in burrows.",
        "Filler words. " * 300 + "\n\nThe ferry is red.",
    ]
    ids = bank.add(texts)
    best = {hit.id: hit.score for hit in bank.search("ferry", distinct=True)}
    assert bank.rerank("ferry", [*texts, " "]) == pytest.approx([*map(best.get, ids), 0], abs=0.005)
    assert (len(bank), bank.rerank("ferry", [])) == (3, [])


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("qh417", "QH-417"),
        ("8841 orm", "8841-ORM"),
        ("ZOE MULLER", "Zoë Müller"),
        ("12500", "12,500"),
        ("灯塔在哪里", "灯塔"),
    ],
)
def test_names_codes_and_numbers_are_found_however_they_are_typed(handbook, query, expected):
    handbook.add(
        [
            "Zoë Müller keeps the keys.",
            "The roof cost 12,500 crowns.",
            "灯塔位于岛的北端。",
            "塔楼里没有灯。",
        ]
    )
    assert expected in handbook.search(query, k=1)[0].text


def test_a_passage_is_found_by_its_title_and_heading(handbook):
    body = "The rule applies on weekdays only. " * 80
    handbook.add([Document(f"# Kayaks\n\n{body}", "x", title="Zanzibar")])
    for query in ("Zanzibar", "kayaks"):
        hits = handbook.search(query, k=2)
        assert [hit.id for hit in hits] == ["x", "x"]


def test_the_tail_of_a_long_document_and_of_a_long_query_counts(handbook, real_handbook):
    filler = "Nothing of note happened on that day. " * 400
    handbook.add([Document(f"{filler}The xylophone is in vault 9931.", "long")])
    assert "vault 9931" in handbook.search("xylophone vault", k=1)[0].text
    long = f"{filler}Is the tame goat named Barnacle?"
    assert "Barnacle" in real_handbook.search(long, k=1)[0].text


def test_a_query_without_words_is_searched(handbook):
    assert len(handbook.search("?!", k=3)) == len(handbook.search("😀", k=3, hops=1)) == 3


@pytest.fixture(scope="module")
def large(tmp_path_factory, tiny_model, tiny_embedder):
    """Large enough for the index: 1,500 notes in team x, one long text, and 3 notes in team y."""
    words = " ".join(path.read_text() for path in sorted(HANDBOOK.rglob("*.md"))).split()
    words, chooser = [word for word in words if word.isalpha()], random.Random(0)
    notes = [" ".join(chooser.choices(words, k=30)) + " tea." for _ in range(1500)]
    bank = Bank.create(
        tmp_path_factory.mktemp("large") / "bank", tiny_model, embedder=tiny_embedder
    )
    bank.add([Document(text, f"x{n}", metadata={"team": "x"}) for n, text in enumerate(notes)])
    bank.add([Document(f"Bolt size {n}.", f"y{n}", metadata={"team": "y"}) for n in range(3)])
    bank.add([Document("".join(f"# Quartz {n}\nQuartz quartz.\n" for n in range(200)), "quartz")])
    bank.delete([f"x{n}" for n in range(50)])
    assert (bank.path / "index" / "listing.json").exists()
    return bank


def test_the_indexed_path_finds_what_the_exact_scan_does(large):
    queries = [" ".join(document.text.split()[5:12]) for document in large.list({"team": "x"}, 20)]
    fast, exact = (large.search_many(queries, exact=exact) for exact in (False, True))
    assert [hits[0] for hits in fast] == [hits[0] for hits in exact]
    shared = sum(len(scores(a).keys() & scores(b).keys()) for a, b in zip(fast, exact, strict=True))
    assert shared >= 0.9 * 10 * len(queries)


def test_scores_do_not_depend_on_what_the_index_covers(large):
    before = scores(large.search("tea ferry bolt", exact=True))
    large.optimize()
    assert scores(large.search("tea ferry bolt", exact=True)) == pytest.approx(before, abs=1e-6)


def test_a_filter_applies_before_the_shortlist_is_cut(large):
    assert sorted(hit.id for hit in large.search("tea", k=3, where={"team": "y"})) == [
        "y0",
        "y1",
        "y2",
    ]


def test_distinct_gives_k_documents_even_if_one_holds_all_candidates(large):
    found = [hit.id for hit in large.search("quartz", k=5, distinct=True)]
    assert (found[0], len(set(found))) == ("quartz", 5)


def test_a_hop_reaches_a_passage_that_shares_nothing_with_the_question(handbook):
    handbook.add(
        [
            Document("The sundial was carved by Ysolde Kvarnbek.", "link"),
            Document("Ysolde Kvarnbek grew up in Tromvik.", "target", title="Ysolde Kvarnbek"),
            Document("Ysolde Kvarnbek, Ysolde Kvarnbek.", "private", metadata={"private": True}),
        ]
    )
    question, public = "Where is the carver of the sundial from?", {"private": {"$ne": True}}
    assert "target" not in [hit.id for hit in handbook.search(question, k=2, where=public)]
    assert [hit.id for hit in handbook.search(question, k=2, hops=1, where=public)] == [
        "link",
        "target",
    ]
    answer = handbook.ask(question, hops=1, where=public, abstain=False, max_new_tokens=1)
    assert {"link", "target"} <= {hit.id for hit in answer.citations}
    injected = handbook.stream(question, hops=1, where=public, abstain=False).citations
    assert "private" not in {hit.id for hit in [*injected, *answer.citations, *answer.closest]}
    assert "private" in {
        hit.id for hit in handbook.stream(question, hops=1, abstain=False).citations
    }


def test_hops_end_when_the_bank_runs_out(bank):
    assert bank.search("tea", hops=3) == []
    bank.add(["Tea.", "Milk."])
    assert len(bank.search("tea", hops=5)) == 2


def test_a_hop_does_not_raise_a_passage_that_nothing_links_to(handbook):
    handbook.add(["The sundial was carved by Ysolde Kvarnbek."])
    plain, hopped = (scores(handbook.search("Who carved the sundial?", 5, hops=n)) for n in (0, 1))
    assert hopped == pytest.approx(plain)
    handbook.clear()
    handbook.add(["The sundial was carved by the warden.", "Puffins eat the sand eels."])
    plain, hopped = (scores(handbook.search("Who carved the sundial?", hops=n)) for n in (0, 1))
    assert hopped == pytest.approx(plain)
