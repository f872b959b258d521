"""Starting a node, and who may control it."""

import http.client
import json
import socket
import subprocess
import sys

import pytest
from msgspec.structs import replace

from p2pnode.ledger.invite import format_invite, parse_invite
from tests.daemon.tables import save, table


def test_a_node_lasts_and_answers_its_owner_alone(sites, tmp_path):
    (a,) = sites.add("a")
    sites.share_all(save(tmp_path, [table(0)]))
    before = a.json("status")
    assert (before["name"], before["authorities"], before["peers"]) == ("a", ["a"], [])
    assert "running" in a.fails("start")
    for path in (a.home.folder, *a.home.folder.rglob("*")):
        assert path.stat().st_mode & 0o077 == 0, path

    api = json.loads(a.home.api.read_text())
    owner = {"Authorization": f"Bearer {api['token']}"}
    for headers, body, expected in (
        (owner, "{}", 200),
        ({}, "{}", 401),
        ({"Authorization": "Bearer x"}, "{}", 401),
        (owner | {"Host": "rebound.example"}, "{}", 403),
        (owner, "[", 400),
    ):
        connection = http.client.HTTPConnection("127.0.0.1", api["port"])
        connection.request("POST", "/api/status", body, headers)
        assert connection.getresponse().status == expected
        connection.close()

    a.kill()
    assert "p2pnode start" in a.fails("status")
    assert "called 'a'" in a.fails("start", "--name", "b")
    after = a.restart().json("status")
    assert [after[key] for key in ("id", "head", "port")] == [before[key] for key in ("id", "head", "port")]
    assert [(offer["name"], list(offer["columns"])) for offer in a.json("datasets")] == [
        ("t", ["u", "v", "cost", "y"])
    ]

    a.stop()
    a.home.key.rename(tmp_path / "key")
    assert "missing" in a.fails("start")
    assert not a.home.key.exists()


def test_a_port_in_use_founds_nothing(sites):
    a = sites.new("a")
    with socket.create_server(("127.0.0.1", a.port)):
        assert str(a.port) in a.fails("start", "--name", "wrong", "--listen", f"127.0.0.1:{a.port}")
    assert a.launch("--name", "a", "--listen", f"127.0.0.1:{a.port}").ready().call("status")["name"] == "a"


def test_a_newcomer_refuses_a_history_other_than_its_inviters(sites, tmp_path):
    (a,) = sites.add("a")
    sites.share_all(save(tmp_path, [table(0)]))
    invite, b = parse_invite(a.invite()), sites.new("b")
    assert invite.landmark.head.hex() == a.call("status")["head"]
    other = format_invite(replace(invite, landmark=replace(invite.landmark, head=bytes(32))))
    for options in (("--name", "b", "--no-listen", "--join", other), ()):
        assert "not the one in the invite" in b.fails("start", *options)
    b.home.chain_db.unlink()
    assert b.launch("--join", format_invite(invite)).ready().call("status")["members"] == ["a", "b"]


@pytest.mark.parametrize(
    ("toml", "words"),
    [("max_job = 2", "Did you mean 'max_jobs'"), ("max_jobs = 0", "max_jobs"), ("listen = ", "line 1")],
)
def test_a_bad_config_is_an_error(sites, toml, words):
    assert words in sites.new("a").configure(toml + "\n").fails("start", "--no-listen")


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("p2pnode.cli.main", "numpy aiohttp nacl duckdb"),
        ("p2pnode.daemon", "scipy sklearn pandas duckdb dask"),
    ],
)
def test_nothing_heavy_is_imported_until_it_is_needed(module, heavy):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert set(loaded.split()) & set(heavy.split()) == set()
