"""The console in a real browser, on real daemons."""

import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

import p2pnode
from tests.console.steps import expect, go, saved, shows_as_text, start
from tests.console.study import COLUMN, LEVEL, TABLE, Parsed, rows
from tests.daemons import eventually


@pytest.mark.timeout(600)
def test_from_a_request_to_a_model_card(sites, page, tmp_path):
    ours, asker, third = sites.add("ours", "asker", "third")
    for seed, site in enumerate(sites.daemons):
        p2pnode.connect(site.home.folder).share(
            rows(seed), TABLE, trust_exact=None if site is ours else "members"
        )
    sites.level()
    complaints, requests = [], []
    page.on("console", lambda message: "400" in message.text or complaints.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    link = ours.run("console", "--no-browser").strip()
    page.goto(link)
    expect(page.locator("main")).to_contain_text("2 of 2")
    assert "code" not in page.url
    go(page, "Offers")
    shows_as_text(page, TABLE, COLUMN)

    # A request appears by itself, says all that `approve` says, and is approved from the keyboard.
    go(page, "Overview")
    job = asker.begin(TABLE, model="logistic", label="ill", features=[COLUMN, "ward"], inference=True)
    page.get_by_role("link", name="Review").press("Enter")
    expect(page).to_have_title(re.compile(r"^\(1\) Logistic model of ill"))
    asked = ours.call("review", job=job)
    shows_as_text(page, TABLE, COLUMN, "asker", *asked["questions"], *asked["disclosures"])
    assert ours.job(job)["released"] == []
    shown = page.locator("input[name=shown]")
    assert json.loads(shown.input_value()) == [asked["epoch"], asked["questions"]]
    shown.evaluate("input => { input.value = '[0, []]'; input.form.requestSubmit() }")  # as on a stale page
    expect(page.locator("#notice")).to_contain_text("The cohort has changed")
    page.reload()
    page.get_by_role("button", name="Approve").press("Enter")
    result = ours.result(job)
    shows_as_text(page, "Odds ratio", COLUMN, LEVEL)
    term = next(term for term in result["inference"]["terms"] if term["term"] == COLUMN)
    row = page.get_by_role("row", name=COLUMN)
    expect(row.get_by_role("cell").nth(1)).to_have_text(f"{term['ratio_low']:.1f}")
    assert row.locator("svg path.curve").bounding_box()["width"] > 5
    assert saved(page, "Save model") == asker.call("model", job=job)
    assert result["model_hash"] in Parsed(saved(page, "Save report")).text

    # A rejected request releases nothing.
    refused = asker.begin(TABLE, model="linear", label="age", partners={"named": ["ours"]})
    go(page, "Jobs")
    page.get_by_role("link", name="Review").click()
    page.get_by_role("button", name="Reject").click()
    expect(page.locator("main")).to_contain_text("You rejected it.")
    assert "declined" in asker.reaches(refused, "failed")["reason"]
    assert ours.job(refused)["released"] == []

    # A mistake in the form is explained and loses nothing; then a slow fit is watched, and cancelled.
    start(page, "ridge", Label="age", Solver="local-gd")
    page.get_by_label(COLUMN).check()
    page.get_by_text("Parameters").click()
    for name, value in {"learning_rate": "1e-5", "tol": "1e-14", "max_iter": "100000", "alpha": "-1"}.items():
        page.get_by_label(name, exact=True).fill(value)
    page.get_by_role("button", name="Start job").click()
    expect(page.locator("#notice")).to_contain_text("alpha must be")
    page.get_by_label("alpha").fill("2")
    page.get_by_label("alpha").press("Enter")
    caption = page.locator("figcaption")
    expect(caption).not_to_have_text(caption.inner_text())
    slow = page.url.rpartition("/")[2]
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel job").press("Enter")
    plan = third.reaches(slow, "cancelled")["plan"]
    assert (plan["params"]["alpha"], [each["name"] for each in plan["features"]]) == (2, [COLUMN])

    start(page, "stats")
    page.get_by_role("button", name="Start job").click()
    shows_as_text(page, "Correlations", COLUMN, LEVEL)

    start(page, "logistic", Label="ill")
    page.get_by_role("button", name="Start job").click()
    shows_as_text(page, "Was it worth joining?")
    for plot in ("ROC", "Calibration", "Convergence"):
        assert page.get_by_role("img", name=plot).locator("polyline").bounding_box()["width"] > 50
    job = page.url.rpartition("/")[2]
    local = ours.result(job)["private"]["local"]
    expect(page.get_by_role("row", name="Log loss")).to_contain_text(f"{local['log_loss']:.4g}")
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.locator("html").evaluate("root => root.scrollWidth") <= 380

    start(page, "survival", Label="ill", Time="age")
    page.get_by_label("Filter").fill("agee > 0")
    page.get_by_role("button", name="Start job").click()
    expect(page.locator("#notice")).to_contain_text("^")
    assert re.search(r"agee > 0\n *\^", page.locator("#notice").inner_text())
    page.get_by_label("Filter").fill("")
    page.get_by_role("button", name="Start job").click()
    assert page.get_by_role("img", name="Kaplan-Meier").locator("polyline").bounding_box()["width"] > 50

    start(page, "stats")
    page.get_by_label("Kind of job").select_option("private")
    page.get_by_label("Privacy (ε)").fill("3.5")
    page.get_by_label("Bounds").fill("age=0:110")
    page.get_by_role("button", name="Start job").click()
    shows_as_text(page, "ε = 3.5", "age 0 to 110", "95% low")
    go(page, "Your data")
    shows_as_text(page, TABLE, "ε = 3.5 of 4", "private, ε = 3.5")

    go(page, "History")
    shows_as_text(page, f"third consented to job {job}", f"job {job} is done")
    if page.get_by_role("link", name="Older").count():
        page.get_by_role("link", name="Older").click()
    shows_as_text(page, "ours founded a closed network")
    assert not complaints
    assert all(url.removeprefix("blob:").startswith(link.partition("#")[0]) for url in requests)

    check_model_card(page, ours, job, tmp_path)


def check_model_card(page, site, job, folder):
    card, result = folder / "card.html", site.result(job)
    site.run("report", job[:6], "--out", card)
    parsed = Parsed(card.read_text())
    assert parsed.is_inert()
    assert "worth joining" not in parsed.text
    assert f"{result['private']['local']['log_loss']:.4g}" not in parsed.text.split()

    plain = page.context.browser.new_page(java_script_enabled=False)
    plain.goto(card.as_uri())
    plain.emulate_media(media="print", color_scheme="dark")
    shows_as_text(plain, COLUMN, LEVEL, result["model_hash"], site.call("status")["network"], "C=1.0")
    expect(plain.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    expect(plain.get_by_role("img", name="ROC")).to_be_visible()
    for did, times in {"asked": 1, "consented": 3, "signed the result": 3}.items():
        expect(plain.get_by_role("cell", name=did)).to_have_count(times)

    # The commands that it prints verify the model.
    for line in "\n".join(plain.locator("pre").all_inner_texts()).splitlines():
        words = [folder / word if "." in word else word for word in line.split()[1:]]
        answer = site.run(*words, "--json")
    plain.close()
    assert json.loads(answer)["model_hash"] == result["model_hash"]

    node = p2pnode.connect(site.home.folder)
    node.report(job, card, private=True)
    assert f"{result['private']['local']['log_loss']:.4g}" in Parsed(card.read_text()).text.split()
    with pytest.raises(p2pnode.UserError, match="not an HTML file"):
        node.report(job, folder / "model.json")
    alone = node.train(TABLE, model="linear", label="age", local=True)
    node.report(alone.job, card)
    assert "nobody has signed" in card.read_text()

    site.stop()
    page.get_by_role("link", name="Offers").click()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")


class Neighbour(BaseHTTPRequestHandler):
    """Another web server on this machine, whose page frames the address in its query."""

    def do_GET(self):
        self.server.heard.append(str(self.headers))
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        if framed := urlsplit(self.path).query:
            self.wfile.write(f'<iframe src="{framed}"></iframe>'.encode())

    def log_message(self, *_):
        pass


def test_the_command_opens_a_browser_that_other_sites_cannot_use(sites, page, tmp_path):
    (site,) = sites.add("a")
    folder, told = tmp_path / "home", tmp_path / "told"
    folder.mkdir()
    browser = f"""{sys.executable} -c "import sys; open('{told}', 'w').write(sys.argv[1])" %s"""
    environment = os.environ | {"BROWSER": browser, "HOME": str(folder)}
    with subprocess.Popen(
        site.command("console"), env=environment, stdout=subprocess.PIPE, text=True
    ) as command:
        address = eventually(lambda: told.exists() and told.read_text())
        (file,) = folder.iterdir()
        assert address == file.as_uri() and file.stat().st_mode & 0o077 == 0
        page.goto(address, wait_until="commit")
        expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
        link = command.communicate()[0].strip()
    assert command.returncode == 0 and not file.exists()
    console = link.partition("#")[0]
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>markup</b>'")

    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as neighbour:
        neighbour.heard = []
        threading.Thread(target=neighbour.serve_forever, daemon=True).start()
        other = page.context.new_page()
        other.goto(f"http://127.0.0.1:{neighbour.server_port}/?{console}")
        neighbour.shutdown()
    assert other.frames[1].url.startswith("chrome-error:")
    assert other.evaluate("localStorage.length") == 0
    assert "cookie" not in "".join(neighbour.heard).lower()
    other.close()

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_text("You are signed out.")).to_be_visible()
    page.goto(link)  # the printed link is not the one that the browser used
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_text("You are signed out.")).to_be_visible()
    page.goto(link)
    expect(page.get_by_text("That link has been used")).to_be_visible()
