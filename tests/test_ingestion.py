import json

import pytest
from tiny import HANDBOOK

from hfystore import Bank, Document, File, HfyError


@pytest.fixture
def notes(tmp_path):
    (tmp_path / "notes").mkdir()
    return tmp_path / "notes"


def write_records(path, *records):
    path.write_text("\n".join(json.dumps({"id": id_, "text": text}) for id_, text in records))


def texts(bank):
    return sorted(document.text for document in bank.list())


def test_the_handbook_is_read_in_all_its_formats(handbook):
    assert {hit.source.rsplit(".")[-1] for hit in handbook.search("station", k=99)} == {
        "md",
        "txt",
        "html",
        "jsonl",
    }
    (hit,) = handbook.search("lantern days", k=1)
    assert (hit.title, hit.heading) == ("Leave", "Winter leave")


def test_an_unchanged_folder_loads_no_model(bank, notes):
    (notes / "a.txt").write_text("Apples.")
    assert bank.ingest([notes]).added == [str(notes / "a.txt")]
    again = Bank.open(bank.path)
    assert again.ingest([notes]).unchanged == [str(notes / "a.txt")]
    assert again.edition.loaded is None


def test_an_unchanged_file_is_not_parsed_but_new_metadata_is_taken(bank, notes, monkeypatch):
    (notes / "a.html").write_text("<p>Apples.")
    bank.ingest(notes)
    with monkeypatch.context() as patch:
        patch.setattr("hfystore.documents.readers.read", None)
        assert len(bank.ingest(notes).unchanged) == 1
    seen = []
    report = bank.ingest(notes, metadata={"a": 1}, on_progress=lambda now: seen.append(now.tokens))
    assert (len(report.updated), max(seen), bank.list()[0].metadata) == (1, 0, {"a": 1})


def test_an_interrupted_ingest_resumes(bank, notes, monkeypatch):
    monkeypatch.setattr("hfystore.writing.writer._COMMIT_TOKENS", 200)
    for n in range(40):
        (notes / f"{n}.txt").write_text(f"Note {n}. " + "The ferry leaves on Tuesdays. " * 5)

    def interrupt(now):
        if now.tokens > 800:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bank.ingest(notes, on_progress=interrupt)
    assert 0 < (kept := len(bank)) < 40
    report = bank.ingest(notes)
    assert (len(report.unchanged), len(report.added)) == (kept, 40 - kept)
    assert bank.check().faults == []


def test_a_long_document_is_spilled_to_disk_and_committed_whole(bank, monkeypatch):
    monkeypatch.setattr("hfystore.writing.writer._COMMIT_TOKENS", 300)
    for end in ("Puffins nest here.", "Otters swim here."):
        version, text = bank.store.table.latest().version, "The ferry is late. " * 700 + end
        bank.add([Document(text, "long")])
        assert bank.store.table.latest().version == version + 1
        assert texts(bank) == [text]
        assert bank.search(end, k=1)[0].text.endswith(end)
    assert bank.check().faults == []


def test_an_export_is_read_back_the_same(handbook, tiny_model, tiny_embedder, tmp_path):
    odd = {"text": "x", "id": 1, "source": None, "deep": {"a": [1.5, None]}}
    handbook.add(
        [Document("a\r\nb\u2028\x1b[0m\f 记忆 ", "7", None, odd), Document("", "t", "Title")]
    )
    assert handbook.export(tmp_path / "all.jsonl") == len(handbook)
    copy = Bank.create(tmp_path / "copy", tiny_model, embedder=tiny_embedder)
    assert copy.ingest(tmp_path / "all.jsonl").failed == []
    assert copy.list() == handbook.list()
    assert copy.search("ferry")[0].text == handbook.search("ferry")[0].text
    for paths in (tmp_path / "all.jsonl", HANDBOOK):
        report = copy.ingest(paths)
        assert report.added == report.updated == report.failed == report.removed == []


def test_an_old_export_and_unnamed_input_replace_nothing(bank, notes):
    (notes / "a.md").write_text("Old.")
    bank.ingest(notes)
    bank.add([Document("By hand.", "1")])
    bank.export(notes / "backup.jsonl")
    (notes / "a.md").write_text("New.")
    for _ in range(2):
        given = [notes, notes / "backup.jsonl", File(b'{"id": 1, "text": "Piped."}')]
        assert len(bank.ingest(given).failed) == 2
        assert texts(bank) == ["By hand.", "New."]


def test_a_file_saved_again_with_the_same_text_is_parsed_only_once(bank, notes, monkeypatch):
    (notes / "a.md").write_bytes(text := b"# A\nOne.\n# B\nTwo.\n")
    bank.update(bank.ingest(notes).added[0], {"kept": True})
    (notes / "a.md").write_bytes(text.replace(b"\n", b"\r\n"))
    bank.ingest(notes)
    monkeypatch.setattr("hfystore.documents.readers.read", None)
    assert len(bank.ingest(notes).unchanged) == 1
    assert (bank.list()[0].metadata, bank.check().faults) == ({"kept": True}, [])


def test_files_from_memory_replace_by_name_and_add_without_one(bank):
    for price in (5, 7):
        bank.ingest(File(f"text\nTea costs {price}.".encode(), "prices.csv"))
        bank.ingest(File(json.dumps({"text": f"Note {price}."}).encode()))
    assert texts(bank) == ["Note 5.", "Note 7.", "Tea costs 7."]


def test_an_edit_encodes_only_the_passage_that_changed(bank, notes):
    sections = [f"# Part {n}\nThe ferry leaves on Tuesdays.\n" for n in range(20)]
    seen = []
    for extra in ("", "It is late.\n"):
        sections[7] += extra
        (notes / "a.md").write_text("".join(sections))
        report = bank.ingest(
            notes,
            on_progress=lambda now: seen.append((now.tokens, now.done_bytes / now.total_bytes)),
        )
    assert report.updated == [str(notes / "a.md")]
    assert seen[-1][0] < max(seen)[0] / 10
    assert seen[-1][1] == pytest.approx(1)
    assert texts(bank) == ["".join(sections)]


def test_old_text_never_returns_and_a_failed_read_keeps_it(bank, notes):
    file = notes / "a.txt"
    for content, expected in (
        (b"Long. " * 900, ["Long. " * 900]),
        (b"Short.", ["Short."]),
        (bytes(range(256)), ["Short."]),
        (b"", []),
    ):
        file.write_bytes(content)
        bank.ingest([notes], sync=True)
        assert texts(bank) == expected


def test_one_bad_file_does_not_stop_a_folder(bank, notes):
    (notes / "bad.txt").write_bytes(bytes(range(256)))
    (notes / "good.txt").write_text("Good.")
    report = bank.ingest([notes], metadata={"team": "x"})
    assert report.failed == [(str(notes / "bad.txt"), "it holds binary data, not text")]
    assert [(d.text, d.metadata) for d in bank.list()] == [("Good.", {"team": "x"})]


def test_sync_removes_only_what_left_the_folder(bank, notes, tmp_path):
    other = tmp_path / "notes2"
    other.mkdir()
    for folder in (notes, other):
        (folder / "README.md").write_text(f"About {folder.name}.")
    (notes / "empty.txt").touch()
    bank.ingest([notes, other])
    bank.add(["By hand."])
    for folder in (notes, other):
        (folder / "README.md").unlink()
    assert bank.ingest([notes]).removed == []
    assert bank.ingest([notes], sync=True).removed == [str(notes / "README.md")]
    other.rmdir()
    with pytest.raises(HfyError, match="no such file"):
        bank.ingest([other], sync=True)
    assert texts(bank) == ["About notes2.", "By hand."]


def test_records_follow_their_file(bank, notes):
    write_records(notes / "b.jsonl", (1, "One."), (2, "Two."), (3, "Three."))
    bank.ingest([notes])
    write_records(notes / "a.jsonl", (2, "Two."))
    write_records(notes / "b.jsonl", (1, "One."))
    report = bank.ingest([notes])
    assert (report.unchanged, report.updated, report.removed, report.failed) == (
        ["1"],
        ["2"],
        ["3"],
        [],
    )
    (notes / "b.jsonl").write_text('{"id": 1, "text": "cut o')
    assert len(bank.ingest([notes], sync=True).failed) == 1
    assert texts(bank) == ["One.", "Two."]


def test_an_empty_record_is_skipped_and_keeps_no_old_text_alive(bank, notes):
    for price in (5, 7):
        (notes / "a.jsonl").write_text(f'{{"text": "It costs {price}."}}\n{{"text": ""}}')
        report = bank.ingest(notes)
    assert (report.failed, len(report.skipped), texts(bank)) == ([], 1, ["It costs 7."])


def test_metadata_stays_until_an_ingest_gives_other(bank, tmp_path):
    (folder := tmp_path / "files").mkdir()

    def teams(text, **options):
        (folder / "a.txt").write_text(text)
        (folder / "b.jsonl").write_text(json.dumps({"id": "b", "text": text.strip()}))
        report = bank.ingest(folder, **options)
        return len(report.updated), [document.metadata.get("team") for document in bank.list()]

    assert teams("Tea.\n", metadata={"team": "hr"}) == (0, ["hr", "hr"])
    assert teams("Tea.\n") == teams("Tea.\r\n") == (0, ["hr", "hr"])
    assert teams("Coffee.") == (2, ["hr", "hr"])
    assert teams("Coffee.", metadata={}) == (2, [None, None])
    assert teams("Coffee.") == (0, [None, None])


def test_secrets_and_what_git_ignores_everywhere_stay_out(bank, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "none"))
    for name in ("git/ignore", "repo/.git/x", "repo/diary.md", "repo/secrets.yaml", "repo/a.md"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("diary.md")
    assert bank.ingest(tmp_path / "repo").added == [str(tmp_path / "repo" / "a.md")]


@pytest.mark.parametrize(
    ("table", "texts"),
    [
        ('id\ttext\n1\t"Opens\n2\tsecond\n3\tpipe 5"\n', ['"Opens', "second", 'pipe 5"']),
        ('id\ttext\n1\t"two\nlines"\n2\ta 5" pipe\n', ["two\nlines", 'a 5" pipe']),
        (
            "1\tfirst\n2\tsecond\n",
            ["column 1: 1\ncolumn 2: first", "column 1: 2\ncolumn 2: second"],
        ),
    ],
)
def test_no_row_of_a_tab_separated_file_is_lost(bank, table, texts):
    ids = bank.ingest(File(table.encode(), "a.tsv")).added
    assert [document.text for document in bank.get(ids)] == texts
