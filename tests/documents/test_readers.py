import json

import pytest

from hfystore import HfyError
from hfystore.documents.folders import list_files
from hfystore.documents.html import read_html
from hfystore.documents.readers import read_file


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_file(tmp_path / name))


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


@pytest.mark.parametrize(("name", "cause"), [("a.txt", "binary"), ("a.exe", "not a format")])
def test_an_unreadable_file_says_why(tmp_path, name, cause):
    with pytest.raises(HfyError, match=cause):
        read(tmp_path, name, bytes(range(256)) * 9)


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
    listing = list_files([root, root / "a.md"])
    assert [str(path.relative_to(root)) for path in listing.files] == [
        "a.md",
        "sub/b.txt",
        "sub/keep.tmp.txt",
    ]
    assert len(listing.skipped) == 10


def test_html_words_are_not_glued_together():
    page = "<body hidden><h2><div>Head</div></h2><pre>a<br>b</pre><select><option>c<option>d"
    assert read_html(page)[0] == "## Head\n\n```\na\nb\n```\n\nc d"
