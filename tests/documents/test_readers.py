import json

import pytest

from hfystore import HfyError
from hfystore.documents import readers
from hfystore.documents.folders import list_folder
from hfystore.documents.readers.html import read_html
from hfystore.documents.readers.source import Skip
from hfystore.store.sources import Options


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(readers.read(readers.load(tmp_path / name)))


def documents(*file):
    return [item for item in read(*file) if not isinstance(item, Skip)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["café", "El café de la estación abre mañana.\nMenú: 5 €"])
def test_text_is_read_however_it_was_saved(tmp_path, encoding, text):
    (document,) = read(tmp_path, "A.TXT", text.replace("\n", "\r\n").encode(encoding))
    assert (document.text, document.id, document.title) == (text, str(tmp_path / "A.TXT"), "A")


def test_html_gives_its_visible_text_and_structure():
    text, title = read_html(
        "<title> A &amp; B </title><style>p{}</style><nav>Menu</nav><h2>Bo<b>ats</b></h2>"
        "<p>One\n two <i>three</i>.<br>Four<script>x()</script><!-- no --></p>"
        "<ul><li>Rope<li><p>Boots</p></ul><table><tr><td>a<td>b</table><pre>x\n  y</pre>"
    )
    assert title == "A & B"
    assert (
        text
        == "## Boats\n\nOne two three.\nFour\n\n- Rope\n- Boots\n\n| a | b |\n\n```\nx\n  y\n```"
    )


def test_deeply_nested_html_is_read():
    assert read_html("<div>" * 5000 + "deep")[0] == "deep"


def test_json_lines_records(tmp_path):
    lines = [
        json.dumps(
            {"_id": 7, "title": "T", "text": "a\u2028b", "team": "x", "metadata": {"n": 1}},
            ensure_ascii=False,
        ),
        "",
        r'{"ID": "s", "Content": "lone \ud800"}',
        "{broken",
        '{"name": "Bolt", "size": 8}',
        "[1]",
    ]
    first, second, broken, table, array = read(tmp_path, "a.jsonl", "\n".join(lines))
    assert (first.id, first.title, first.text, first.metadata) == (
        "7",
        "T",
        "a\u2028b",
        {"team": "x", "n": 1},
    )
    assert (second.id, second.text) == ("s", "lone \ufffd")
    assert table.text == "name: Bolt\nsize: 8"
    assert table.id.startswith(str(tmp_path / "a.jsonl"))
    assert "line 4" in broken.reason
    assert "line 6" in array.reason


def test_an_unreadable_file_says_why(tmp_path):
    assert "binary" in read(tmp_path, "a.txt", bytes(range(256)) * 9)[0].reason
    with pytest.raises(HfyError, match="not a format"):
        read(tmp_path, "a.exe", "text")


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(readers.LARGEST_FILE + 1)
    with pytest.raises(HfyError, match="limit of 2 GiB"):
        readers.load(tmp_path / "huge.txt")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('[{"id": 1, "text": "a"}, {"text": "b"}]', ["a", "b"]),
        ('{"documents": [{"text": "a"}, {"text": "b"}]}', ["a", "b"]),
        ('{"text": "a"}\n{"text": "b"}\n', ["a", "b"]),
        ('{"boat": {"name": "Petrel"}, "seats": 4}', ["boat.name: Petrel\nseats: 4"]),
        ("[]", []),
    ],
)
def test_json_is_records_or_one_document(tmp_path, content, expected):
    assert [document.text for document in read(tmp_path, "a.json", content)] == expected


CLEAN = 'id,text,year,price\n007,"Café, black",2027,1.5\n8,Tea,2026,2\n'


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        "Prices\nAs of,May\n\n" + CLEAN + ",,,\n\n",
        "Prices,,,\n" + CLEAN.replace("\n", ",,\n"),
        "ID;Text;year;price\n007;Café, black;2027;1,5\n8;Tea;2026;2",
        "sep=|\nid|text|year|price\n007|Café, black|2027|1.5\n8|Tea|2026|2",
        "id\ttext\tyear\tprice\n007\tCafé, black\t2027\t1.5\n8\tTea\t2026\t2",
        'id, text , year, price\n007, "Café, black", 2027, 1.5\n8, Tea, 2026, 2',
    ],
)
def test_a_table_is_the_same_however_it_was_saved(tmp_path, content):
    assert [(d.id, d.text, d.metadata) for d in documents(tmp_path, "a.csv", content)] == [
        ("007", "Café, black", {"year": 2027, "price": 1.5}),
        ("8", "Tea", {"year": 2026, "price": 2}),
    ]


def test_a_table_without_a_text_column_is_spelled_out(tmp_path):
    (row,) = documents(tmp_path, "a.tsv", 'Parts\nname\tsize\n"Big bolt\t8\n')
    assert row.text == 'name: "Big bolt\nsize: 8'


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,text\n1,a\n2,b,c\n3,d", "line 3"),
        ('id,text\n1,"a\n2,b', "line 2"),
        ('id,text\n1,"a\n2,b\n3,"c"', "line 2"),
    ],
)
def test_an_ambiguous_table_is_named_with_its_cause(tmp_path, content, cause):
    assert any(cause in getattr(item, "reason", "") for item in read(tmp_path, "a.csv", content))


@pytest.mark.parametrize(
    ("content", "first"),
    [
        ("name,,price\nbolt,M4,3\nnut,M5,4", "name: bolt\ncolumn 2: M4\nprice: 3"),
        ("name,price\nbolt,3,new\nnut,4,old", "name: bolt\nprice: 3\ncolumn 3: new"),
        ("Source,UN\nland,2020,2021\nPeru,3,4\nChad,5,6", "land: Peru\n2020: 3\n2021: 4"),
        ("name,city\nAnn,Paris\nCy,Austin, TX\nDi,Reno, NV", "name: Ann\ncity: Paris"),
        ("name,kinds\nAcme,pdf|text\nBo,doc|text", "name: Acme\nkinds: pdf|text"),
        ("Contacts,\nid,phone\nAnn,5\nBo,\nCy,\nDi,", "id: Ann\nphone: 5"),
        ("text\nHello, world, again,\nYes", "Hello, world, again,"),
        ("question\nWhy, though?\nHow, then?", "question: Why, though?"),
    ],
)
def test_no_row_is_taken_for_the_header(tmp_path, content, first):
    assert documents(tmp_path, "a.csv", content)[0].text == first


def test_a_number_that_reads_two_ways_stays_text(tmp_path):
    found = documents(tmp_path, "a.csv", "text;n\na;1.250,50\nb;1.250\nc;0,125\nd;1,250")
    assert [d.metadata["n"] for d in found] == [1250.5, "1.250", 0.125, "1,250"]


def test_keys_are_not_code_and_what_is_listed_can_be_read(tmp_path):
    for name in ("id_rsa", "server.pem", "poetry.lock", "nginx.conf", "Makefile", "README"):
        (tmp_path / name).write_text("text")
    listed = list_folder(tmp_path, Options()).files
    assert [path.name for path in listed] == ["Makefile", "README", "nginx.conf"]
    assert all(next(readers.read(readers.load(path))).text == "text" for path in listed)


def test_the_rules_of_the_repository_above_a_folder_hold(tmp_path):
    for name in (".git/HEAD", "docs/a.py", "docs/secret.md", "docs/.b.md", "build/c.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("text")
    (tmp_path / ".gitignore").write_text("secret.*\nbuild/\n")

    def names(folder, **options):
        return [path.name for path in list_folder(tmp_path / folder, Options(**options)).files]

    assert (names("docs"), names("build")) == (["a.py"], ["c.md"])
    assert names("docs", hidden=True, ignored=True) == [".b.md", "a.py", "secret.md"]


def test_secrets_links_and_banks_in_a_folder_are_not_read(tmp_path):
    root = tmp_path / "project"
    for name in (
        "a.md",
        "sub/b.txt",
        "sub/keep.tmp.txt",
        "sub/c.tmp.txt",
        ".env",
        ".git/x.txt",
        "out/y.txt",
        "kb/hfystore.json",
        "kb/z.txt",
        "../secret.txt",
        "pic.png",
    ):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("text")
    (root / ".gitignore").write_text("bin\\\n[z-a]\n!\nout/\n*.tmp.txt\n")
    (root / "sub" / ".gitignore").write_text("!keep.tmp.txt\n")
    (root / "link.txt").symlink_to(tmp_path / "secret.txt")
    (root / "loop").symlink_to(root)
    listing = list_folder(root, Options())
    assert [str(path.relative_to(root)) for path in listing.files] == [
        "a.md",
        "sub/b.txt",
        "sub/keep.tmp.txt",
    ]
    assert len(listing.skipped) == 10


def test_html_words_are_not_glued_together():
    page = "<body hidden><h2><div>Head</div></h2><pre>a<br>b</pre><select><option>c<option>d"
    assert read_html(page)[0] == "## Head\n\n```\na\nb\n```\n\nc d"
