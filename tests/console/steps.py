"""What a person does in the console."""

import re

import pypdfium2
import pytest

from p2pnode.report.parts import LONG_WORD

expect = pytest.importorskip("playwright.sync_api").expect

SHEETS = {"A4": 210, "Letter": 215.9}  # in mm


def go(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def shows_as_text(page, *names):
    for name in names:
        expect(page.locator("main")).to_contain_text(name)
    assert page.locator("main img, main script, #planted").count() == 0


def saved(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return download.value.path().read_text()


def start(page, model, **choices):
    go(page, "New job")
    page.get_by_label("Model", exact=True).evaluate("select => { select.dataset.old = 1 }")
    page.get_by_role("button", name="Clear the form").click()
    expect(page.locator("#field-model:not([data-old])")).to_be_visible()
    with page.expect_response(lambda response: model in (response.request.post_data or "")):
        page.get_by_label("Model", exact=True).select_option(model)
    for label, value in choices.items():
        page.get_by_label(label, exact=True).select_option(value)


def sign_in(page, site):
    page.goto(site.call("console_link")["link"])
    expect(page.get_by_role("heading", level=1)).to_have_text("Overview")


def open_job(page, job):
    page.evaluate("job => { location.hash = `#/jobs/${job}` }", job)
    expect(page.locator("main")).to_contain_text(job)


def confirm(page, button):
    """The question that the button asks."""
    asked = []
    page.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
    button.click()
    return asked[0]


def printed_whole(page, file, sheet):
    """The text of each sheet, in a wide font. No word may be broken, off the sheet or shrunk."""
    page.goto(file.as_uri())
    page.add_style_tag(content=".p2pnode { font-family: 'DejaVu Sans' !important }")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": int((SHEETS[sheet] - 32) / 25.4 * 96), "height": 900})
    # Else the browser would shrink the whole sheet to fit.
    assert page.locator("html").evaluate("root => root.scrollWidth <= root.clientWidth")
    words = re.findall(r"\w{4,}", page.locator("body").inner_text())
    pdf = pypdfium2.PdfDocument(page.pdf(format=sheet, path=file.with_suffix(f".{sheet}.pdf")))
    sheets = [each.get_textpage().get_text_range() for each in pdf]
    assert {word for word in words if len(word) <= LONG_WORD} <= set(re.findall(r"\w+", " ".join(sheets)))
    return sheets
