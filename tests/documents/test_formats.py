"""PDF, Office files and code, made by other libraries than those that read them where we can."""

import datetime
import zipfile

import docx
import openpyxl
import pptx
import pytest
from fpdf import FPDF
from PIL import Image


@pytest.fixture
def files(tmp_path):
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


def write_pdf(path, *pages, password=None):
    pdf = FPDF()
    pdf.set_font("helvetica")
    for page in pages:
        pdf.add_page()
        pdf.write(text=page) if page else pdf.image(Image.new("RGB", (9, 9)))
    if password:
        pdf.set_encryption(password, password)
    pdf.output(path)


def place_of(bank, query):
    hit = bank.search(query, k=1)[0]
    assert bank.get([hit.id])[0].text[hit.start : hit.end] == hit.text
    return hit.page, hit.heading, hit.text


def test_a_pdf_gives_pages(bank, files):
    write_pdf(files / "a.pdf", "The ferry is late.", "", "# 1 Puffins nest here.", "")
    bank.ingest(files)
    assert place_of(bank, "ferry") == (1, None, "The ferry is late.")
    assert place_of(bank, "puffins") == (3, None, "# 1 Puffins nest here.")
    assert bank.check().faults == []


def test_bad_files_are_named_and_the_good_one_is_stored(bank, files):
    write_pdf(files / "good.pdf", "The ferry is late.")
    write_pdf(files / "scan.pdf", "")
    write_pdf(files / "locked.pdf", "Secret.", password="x")
    (files / "cut.pdf").write_bytes((files / "good.pdf").read_bytes()[:400])
    (files / "fake.docx").write_text("not a zip")
    report = bank.ingest(files)
    assert report.added == [str(files / "good.pdf")]
    causes = ["cut off", "damaged", "password", "OCR"]
    assert all(cause in reason for cause, (_, reason) in zip(causes, report.failed, strict=True))


def test_a_word_file_gives_headings_and_tables(bank, files):
    document = docx.Document()
    document.add_heading("Handbook", 0)
    document.add_paragraph("Welcome <b>all</b>.")
    document.add_heading("Boats", 2)
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ("Petrel", "7 m"), strict=True):
        cell.text = text
    document.save(files / "a.docx")
    bank.ingest(files)
    assert place_of(bank, "petrel") == (None, "Boats", "## Boats\n\n| Petrel | 7 m |")
    assert (bank.list()[0].title, "<b>all</b>" in bank.list()[0].text) == ("Handbook", True)


def test_slides_give_their_number_title_and_notes(bank, files):
    deck = pptx.Presentation()
    for title, body in (("Boats", "Petrel is new."), ("Birds", "Puffins nest.")):
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text, slide.placeholders[1].text = title, body
    slide.notes_slide.notes_text_frame.text = "Mention otters."
    deck.save(files / "a.pptx")
    bank.ingest(files)
    assert place_of(bank, "otters") == (2, "Birds", "# Birds\n\nPuffins nest.\n\nMention otters.")


def test_sheets_give_their_name_and_rows_with_their_columns(bank, files):
    book = openpyxl.Workbook()
    book.active.append(["Nothing here"])
    sheet = book.create_sheet("Fleet")
    rows = [
        ["Our boats"],
        [],
        ["name", "bought", "# of seats"],
        ["Petrel", datetime.date(2027, 1, 2), 7.0],
    ]
    for row in rows:
        sheet.append([None, *row])
    book.save(files / "a.xlsx")
    bank.ingest(files)
    text = "# Fleet\n\nOur boats\n\nname: Petrel\nbought: 2027-01-02\n\\# of seats: 7"
    assert place_of(bank, "petrel") == (2, "Fleet", text)


def test_a_comment_in_code_is_no_heading(bank, files):
    (files / "tide.py").write_text("# Tides\ndef height():\n    return 1\n")
    bank.ingest(files)
    assert (place_of(bank, "height")[1], bank.list()[0].title) == (None, "tide.py")


def test_an_archive_that_unpacks_past_the_limit_is_refused(bank, files):
    with zipfile.ZipFile(files / "a.docx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("word/document.xml", bytes(129 << 20))
    assert "limit of 128 MiB" in bank.ingest(files).failed[0].reason
