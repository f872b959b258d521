"""Who may use the console."""

import http.client
import json

import pytest

from p2pnode.api.server import MAX_BODY_BYTES
from p2pnode.console.sessions import MAX_PASSES, Passes
from p2pnode.errors import UserError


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
    for action, body in [("page", "["), ("page", '{"path": 1}'), ("approve", "{}"), ("start", "{}")]:
        assert send(f"/console/{action}", session, body=body).status == 400
    assert b"over the limit" in send("/console/start", session, body=" " * (MAX_BODY_BYTES + 1)).body
    with pytest.raises(UserError, match="over the limit"):
        site.call("study", text="", models={"large": " " * MAX_BODY_BYTES}, partners={})
    assert b"No such page" in send("/console/page", session, body='{"path": "history/x"}').body
    send("/console/sign-out", session)
    assert send("/console/status", session).status == 401
