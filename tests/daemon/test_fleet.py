"""Devices behind one hub that are off, die or hold a bad reading."""

import json
import random
import signal

import numpy as np
import pandas as pd
import psutil
import pytest
import statsmodels.api as sm

from tests.daemon.tables import LOGISTIC, SLOW, save, table
from tests.daemons import eventually

FIT = {**LOGISTIC, "features": ["u", "v"], "holdout": False, "inference": True}


def fleet(sites, size, *options):
    nodes = sites.add("d0")
    for first in range(1, size, 6):
        nodes += sites.add(*(f"d{at}" for at in range(first, min(first + 6, size))), options=["--no-listen"])
    files = save(sites.folder, [table(at, shift=at % 3) for at in range(size)])
    sites.share_all(files, "--follow", *(options or ("--same-owner", "members")))
    return nodes, files


def assert_pooled(result, files):
    rows = pd.concat(pd.read_csv(files[int(name[1:])]) for name in result["members"])
    expected = sm.Logit(rows.y, sm.add_constant(rows[["u", "v"]])).fit(disp=0).params
    found = [each["estimate"] for each in result["inference"]["terms"]]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def spoil(file, at):
    frame = table(at, shift=at % 3)
    frame.loc[3, "u"] = 3.4e38
    frame.to_csv(file, index=False)


def test_a_fleet_goes_on_without_the_absent_the_bad_and_the_dead(sites, tmp_path):
    (hub, *devices), files = fleet(sites, 6)
    some = {"min_parties": 3, "deadline": 3600}  # so a wait for the deadline would fail the test
    devices[0].kill()
    spoil(files[2], 2)
    result = hub.result(job := hub.begin(partners=some, **FIT))
    assert sorted(result["members"]) == ["d0", "d3", "d4", "d5"] and hub.job(job)["epoch"] == 1
    assert result["not_in_cohort"] == {"d1": "was offline", "d2": "declined"}
    assert_pooled(result, files)
    hub.run("result", job, "--out", model := tmp_path / "model.json")
    assert len(devices[4].json("verify", model)["jobs"][0]["signed"]) == 4

    job = hub.begin(partners=some, **SLOW)
    eventually(lambda: (hub.job(job)["round"] or 0) > 20)
    devices[2].kill()
    eventually(lambda: (view := hub.job(job))["epoch"] > 1 and view["round"])
    assert sorted(hub.job(job)["members"]) == ["d0", "d4", "d5"]
    rounds = hub.job(job)["round"]
    hub.kill(), hub.restart()  # the hub resumes too
    eventually(lambda: (hub.job(job)["round"] or 0) > rounds + 50)


def test_the_devices_of_a_large_fleet_keep_one_process_from_night_to_night(sites):
    (hub, device, *_), files = fleet(sites, 9)
    ready = eventually(psutil.Process(device.process.pid).children)
    for _ in range(2):
        assert_pooled(hub.result(hub.begin(**FIT)), files)
        eventually(lambda: not device.call("status")["open_jobs"])
    assert psutil.Process(device.process.pid).children() == ready
    device.run("unshare", "t")
    eventually(lambda: not psutil.Process(device.process.pid).children())


def test_a_private_fleet_starts_without_the_absent_and_charges_only_those_present(sites):
    (hub, *devices), _ = fleet(sites, 5, "--trust", "members")
    devices[0].stop()
    job = hub.begin(partners={"min_parties": 3}, model="stats", features=["u"], epsilon=1)
    assert sorted(hub.result(job)["members"]) == ["d0", "d2", "d3", "d4"]
    assert [each.restart().json("budget")[0]["spent"] for each in devices[:2]] == [0, 1]


def test_a_stalled_fleet_takes_no_place_on_its_devices(sites):
    sites.config = "max_jobs = 1"
    (hub, *devices), _ = fleet(sites, 4)
    job = hub.begin(partners={"min_parties": 4}, **SLOW)
    eventually(lambda: hub.job(job)["round"])
    devices[2].kill()
    first = devices[0]
    assert len(first.result(first.begin(partners={"named": ["d0", "d2"]}, **FIT))["members"]) == 3


def test_a_device_that_has_not_named_the_same_owner_is_asked(sites):
    (hub, *devices), files = fleet(sites, 4)
    devices[0].json("share", files[1], "--as", "t", "--same-owner", "d0", "--trust-exact", "members")
    assert "one owner's devices" in devices[0].is_asked(hub.begin(partners={"min_parties": 3}, **FIT))


@pytest.mark.soak
def test_thirty_nights(sites):
    (hub, *devices), files = fleet(sites, 24)
    rng, sizes = random.Random(0), []

    def size(node):
        process = psutil.Process(node.process.pid)
        kept = (path for path in node.home.folder.rglob("*") if path.is_file() and path.name[-4:] != "-wal")
        disk = sum(path.stat().st_size for path in kept)  # SQLite keeps each log at about 4 MB
        memory = sum(each.memory_info().rss for each in (process, *process.children()))
        return memory >> 10, process.num_fds(), process.num_threads(), disk >> 10

    for night in range(30):
        *off, bad, dying, full = rng.sample(devices[1:], 3 + rng.randrange(5))
        for device in off:
            device.stop(rng.choice([signal.SIGTERM, signal.SIGKILL]))
        spoil(files[at := int(bad.name[1:])], at)
        psutil.Process(full.process.pid).rlimit(psutil.RLIMIT_FSIZE, (0, 0))  # no file of its can grow
        job = hub.begin(partners={"min_parties": 12, "deadline": 600}, **FIT)
        hub.reaches(job, "running", "done", *["matching", "awaiting-approval"] * (night % 2))
        dying.kill()
        result = hub.result(job)
        well = {each.name for each in (hub, *devices) if each not in (*off, bad, dying, full)}
        assert well <= set(result["members"]) <= well | {dying.name}
        assert_pooled(result, files)

        table(at, shift=at % 3).to_csv(files[at], index=False)
        full.stop()
        for device in [each.launch() for each in (*off, dying, full)]:  # as a service manager would
            device.ready()
        eventually(lambda: not any(each.call("status")["open_jobs"] for each in (hub, *devices)))
        eventually(lambda: len(hub.call("status")["peers"]) == len(devices))
        sizes.append((size(hub), size(devices[0])))
        print(night, len(result["members"]), json.dumps(sizes[-1]))
    early, late = np.median(sizes[5:10], axis=0), np.median(sizes[-5:], axis=0)
    assert (late[:, :3] <= 1.1 * early[:, :3] + 3).all()
    assert (late[:, 3] - early[:, 3] < 20 * 80).all()  # kB: the chain and the results are kept
