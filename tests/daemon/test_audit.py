"""From a real job to an auditor who has only two files."""

import pytest

from tests.membership.helpers import write_table

pytestmark = pytest.mark.usefixtures("quick_commands")


def test_an_auditor_verifies_a_model_offline(sites, tmp_path):
    a, b, c = sites.add("a", "b", "c")
    sites.share_all([write_table(tmp_path / f"{n}.csv", n) for n in range(3)], "--trust-exact", "members")
    model, export = tmp_path / "model.json", tmp_path / "chain.export"
    result = a.json("train", "t", "--label", "y", "--model", "linear", "--out", model)
    assert "Verified" in a.run("verify", model)
    sites.level()
    status = c.call("status")
    assert b.json("chain", "export", export)["head"] == status["head"]
    assert "not an earlier export" in b.fails("chain", "export", model)
    assert [entry["kind"] for entry in c.call("history")].count("result") == 3
    for site in (a, b, c):
        site.stop()
    assert f"job {result['job']} is done" in c.run("chain", "log", "--job", result["job"][:4])

    auditor = sites.new("auditor")
    verdict = auditor.json("verify", model, "--chain", export, "--genesis", status["network"])
    (job,) = verdict["jobs"]
    assert (verdict["model_hash"], job["job"], job["asked"]["name"]) == (
        result["model_hash"],
        result["job"],
        "a",
    )
    for acts in (job["consented"], job["signed"]):
        assert sorted(act["name"] for act in acts) == ["a", "b", "c"]
    assert "another network" in auditor.fails("verify", model, "--chain", export, "--genesis", "00")
    assert "no block with" in auditor.fails("verify", model, "--chain", export, "--head", "00")
    for file, reason in [(model, "has been changed"), (export, "is not a sound chain")]:
        whole = file.read_bytes()
        middle = len(whole) // 2
        file.write_bytes(whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :])
        assert reason in auditor.fails("verify", model, "--chain", export)
        file.write_bytes(whole)
    assert "holds no chain" in auditor.fails("verify", model)
    assert not auditor.home.folder.exists()
