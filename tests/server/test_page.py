"""The page, in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from hfystore import Document
from hfystore.answering import answerer
from hfystore.answering.citations import cite
from hfystore.cli.app import run
from hfystore.server.app import create_app

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
MARKUP = "</script><img src=x onerror=\"document.title='ran'\">"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    page, errors, requests = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    assert (errors, page.title() == "ran", page.locator("img").count()) == ([], False, 0)
    assert all(url.startswith(("http://127.0.0.1", "file:", "data:")) for url in requests)
    page.close()


def submit(page, view, text):
    page.get_by_role("link", name=view, exact=True).click()
    expect(page.locator(f"#{view.lower()} input").first).to_be_focused()
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def test_files_are_dropped_browsed_and_deleted(page, serve, bank):
    page.goto(serve(create_app(bank)))
    expect(page.get_by_text("This bank is empty")).to_be_visible()
    transfer = page.evaluate_handle(
        """(text) => { const files = new DataTransfer();
        files.items.add(new File([text], "walrus.txt"));
        files.items.add(new File(["x"], "cut.pdf"));
        return files; }""",
        f"Walruses. {MARKUP}",
    )
    page.dispatch_event("body", "drop", {"dataTransfer": transfer})
    expect(page.locator("#uploads")).to_contain_text("1 added")
    expect(page.locator("#uploads .failed")).to_contain_text("cut off")
    page.get_by_role("button", name="walrus", exact=True).click()
    expect(page.locator("#viewer")).to_contain_text(MARKUP)
    page.keyboard.press("Escape")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete walrus").click()
    expect(page.get_by_text("no documents yet")).to_be_visible()
    assert len(bank) == 0


def test_a_citation_opens_its_passage(page, serve, bank, monkeypatch):
    # The tiny model writes noise, so what it is taken to have said is fixed.
    monkeypatch.setattr(answerer, "cite", lambda _, *rest: cite("On the rocks.", *rest))
    monkeypatch.setattr(answerer.Facts, "lacking", lambda *_: [])
    bank.add(
        [Document("😀 Tea is served all day long. Walruses haul out on the rocks.", "w", MARKUP)]
    )
    page.goto(serve(create_app(bank)))
    submit(page, "Ask", "Walruses haul out on the rocks")
    page.get_by_role("button", name="[1]").click()
    expect(page.locator("mark")).to_have_text("Walruses haul out on the rocks.")
    expect(page.locator("#viewer h2")).to_have_text(MARKUP)


def test_search_says_what_went_wrong_and_leads_to_why(page, address, handbook):
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(f"{address}/#search")
    page.fill("#where", '{"$no": 1}')
    page.get_by_label("Query").fill("ferry")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("unknown filter operator")
    page.fill("#where", "")
    page.keyboard.press("Enter")
    expect(page.locator("#hits li")).to_have_count(10)
    page.get_by_text("Why these passages?").click()
    expect(page.locator(".weights tbody tr")).to_have_count(8)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_page_asks_for_the_key(page, serve, handbook):
    page.goto(serve(create_app(handbook, "sesame")))
    expect(page.locator("#key")).to_be_visible()
    expect(page.locator("#key-wrong")).to_be_hidden()
    for key in ("wrong", "sesame"):
        page.get_by_label("API key", exact=True).fill(key)
        page.keyboard.press("Enter")
        expect(page.locator("body")).to_contain_text(
            "not right" if key == "wrong" else "15 documents", use_inner_text=True
        )
    page.reload()
    expect(page.locator("#about")).to_contain_text("15 documents")


def test_the_explanation_file_shows_the_weights_of_recall(page, handbook, tmp_path):
    handbook.add([Document(f"The ferry. {MARKUP}", "x", MARKUP)])
    assert (
        run(["explain", str(handbook.path), f"ferry {MARKUP}", "-o", str(tmp_path / "a.html")]) == 0
    )
    page.goto((tmp_path / "a.html").as_uri())
    weights = handbook.recall(f"ferry {MARKUP}").weights
    expect(page.locator(".weights tbody tr").first.locator(".weight")).to_have_text(
        [f"{weight:.2f}" for weight in weights[:, 0]]
    )
    expect(page.locator(".zero")).to_have_count(int((weights == 0).sum()))
    assert (weights == 0).any()
    page.get_by_role("slider", name="alpha").press("Home")
    expect(page.locator(".zero")).to_have_count(0)


def test_the_api_page_lists_the_routes(page, address):
    page.goto(f"{address}/docs")
    expect(page.get_by_role("heading", name="POST /v1/chat/completions")).to_be_visible()
