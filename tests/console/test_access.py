"""Who may use the console."""

import http.client
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from p2pnode.console.sessions import MAX_PASSES, Passes
from tests.daemons import eventually


def test_passes_expire_are_spent_once_and_are_bounded():
    now = [0.0]
    passes = Passes(10, lambda: now[0])
    first, second = passes.issue(), passes.issue()
    assert [passes.spend(first), passes.spend(first), passes.holds(second)] == [True, False, True]
    assert not passes.holds("")
    now[0] = 10
    assert not passes.holds(second) and not passes.spend(second)
    issued = [passes.issue() for _ in range(MAX_PASSES + 1)]
    assert [passes.holds(each) for each in issued] == [False] + [True] * MAX_PASSES


def test_only_the_owners_link_and_the_consoles_own_pages_get_in(sites):
    (site,) = sites.add("a")
    entry = site.call("console_link")
    code, origin = entry["link"].rpartition("=")[2], f"http://127.0.0.1:{entry['port']}"

    def send(path, secret="", method="POST", body="{}", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", entry["port"])
        given = {"Authorization": f"Bearer {secret}", "Origin": origin} | headers
        connection.request(method, path, body, {name: value for name, value in given.items() if value})
        response = connection.getresponse()
        response.body = response.read()
        connection.close()
        return response

    assert send("/api/console_link").status == 401
    assert send("/console/status").status == 401
    assert send("/console/status", code).status == 401
    assert send("/console/sign-in", "wrong").status == 401
    signed_in = send("/console/sign-in", code)
    session = json.loads(signed_in.body)
    assert signed_in.getheader("Set-Cookie") is None
    assert send("/console/sign-in", code).status == 401
    assert send("/console/status", session).status == 200

    for other in ("http://127.0.0.1:1", "null", ""):
        assert send("/console/status", session, Origin=other).status == 403
    rebound = f"rebound.invalid:{entry['port']}"
    assert send("/console/status", session, Host=rebound, Origin=f"http://{rebound}").status == 403
    assert send("/", method="GET", Host=rebound).status == 403
    assert send("/console/status", method="OPTIONS").getheader("Access-Control-Allow-Origin") is None
    assert send("/console/..%2Fserver.py", method="GET").status == 404

    # A session is not the owner's token.
    assert send("/api/invite", session).status == 401
    assert send("/console/invite", session).status == 400
    for deed, body in [("page", "["), ("page", '{"path": 1}'), ("approve", "{}"), ("start", "{}")]:
        assert send(f"/console/{deed}", session, body=body).status == 400
    assert b"No such page" in send("/console/page", session, body='{"path": "history/x"}').body
    send("/console/sign-out", session)
    assert send("/console/status", session).status == 401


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
    expect = pytest.importorskip("playwright.sync_api").expect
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
