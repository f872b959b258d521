"""Real daemons on bad networks: relays, firewalls, silent drops, idle limits, crowds and bad peers."""

import asyncio
import json
import os
import signal
import sys
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import psutil
import pytest
from nacl.signing import SigningKey
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.preprocessing import scale

from p2pnode.cohort.send_queue import TOPIC as COHORT
from p2pnode.identity import read_key
from p2pnode.ledger.ledger import TOPIC as CHAIN
from p2pnode.net.frames import FrameKind
from p2pnode.net.limits import MAX_HANDSHAKES
from p2pnode.net.probe import probe
from p2pnode.net.transport import Unreachable
from tests.daemon.tables import LOGISTIC, SLOW, save, table
from tests.daemons import HEART, Site, eventually
from tests.net import observed
from tests.net.helpers import Proxy, background_loop, bare_link, hung_up, piece
from tests.net.internet import Internet

soak = pytest.mark.soak
HEART_JOB = {"model": "logistic", "label": "disease"}


class Observed(Site):
    """A daemon run by tests/net/observed.py."""

    def __init__(self, sites, name, *, tap=False, **timings):
        super().__init__(sites.folder / name, name)
        self.notes = sites.folder / f"{name}-notes"
        self.notes.mkdir()
        self._settings = json.dumps({"notes": str(self.notes), "tap": tap, "timings": timings})
        sites.daemons.append(self)

    def command(self, *arguments):
        if arguments[0] != "start":
            return super().command(*arguments)
        home = ("--home", self.home.folder)
        return [sys.executable, "-P", observed.__file__, self._settings, *map(str, (*home, *arguments))]

    def enter(self, inviter, *options):
        joining = ("--join", inviter.ready().invite()) if inviter else ()
        where = options or ("--listen", f"127.0.0.1:{self.port}")
        return self.launch("--name", self.name, *where, *joining)

    def begin_and_hold(self, requester, *table, **study):
        """Start a job, and return once this site is in a computation that lasts until `release`."""
        (self.notes / "busy").touch()
        job = requester.begin(*table, **study)
        eventually((self.notes / "computing").exists)
        return job

    def release(self):
        (self.notes / "busy").unlink()

    def counts(self):
        """Tasks, sockets and resident megabytes."""
        tasks, process = self.notes / "tasks", psutil.Process(self.process.pid)
        tasks.write_text("")
        process.send_signal(signal.SIGUSR1)
        return (
            int(eventually(tasks.read_text)),
            len(process.net_connections()),
            process.memory_info().rss / 1e6,
        )


def link(site, other):
    return next(peer for peer in site.call("peers") if peer["name"] == other.name)


def assert_is_the_pooled_heart_fit(result, data):
    rows = pd.concat([pd.read_csv(data / "heart" / f"{site}-train.csv") for site in HEART[:3]])
    names = rows.columns.drop("disease")
    pooled = LogisticRegression(tol=1e-12, solver="newton-cholesky").fit(scale(rows[names]), rows.disease)
    ours = [result["coef"][name] * result["std"][name] for name in names]
    assert result["rows"] == len(rows) and np.abs(ours - pooled.coef_[0]).max() < 1e-6


@pytest.fixture
def background():
    with background_loop() as start:
        yield start


@pytest.fixture
def proxy(background):
    proxy = background(Proxy().start()).result()
    yield proxy
    background(proxy.close()).result()


def one_site_behind(proxy, sites, **timings):
    """Three sites that share `t`. The last has no port, and no way to the others but through the proxy."""
    hub, near, far = (Observed(sites, name, **timings) for name in ("hub", "near", "far"))
    proxy.target = hub.port
    hub.enter(None, "--listen", f"127.0.0.1:{hub.port}", "--advertise", proxy.address)
    for site in [site.enter(hub, "--no-listen") for site in (near, far)]:
        site.ready()
    sites.share_all(save(sites.folder, [table(seed) for seed in range(3)]), "--trust-exact", "members")
    return hub, near, far


def test_hidden_sites_and_a_hidden_authority_finish_while_their_relay_is_killed(sites, data):
    authority, *others = hospitals = [Observed(sites, name, tap=True) for name in HEART[:3]]
    relays = [Observed(sites, name, tap=True) for name in ("north", "south")]
    authority.enter(None)
    for relay in [relay.enter(authority) for relay in relays]:
        relay.ready()
    eventually(lambda: all(map(authority.can_dial, relays)))
    authority.restart("--no-listen")
    eventually(lambda: len(authority.call("status")["peers"]) == 2)
    for site in [site.enter(authority, "--no-listen") for site in others]:
        site.ready()
    sites.share_heart(data, "--trust-exact", "members", among=hospitals)
    assert all(site.call("status")["port"] is None for site in hospitals)

    job = others[0].begin_and_hold(others[1], "heart", **HEART_JOB)
    via = eventually(lambda: link(authority, others[0])["via"])
    used, spare = sorted(relays, key=lambda relay: relay.name != via)
    used.kill()
    others[0].release()
    results = [site.result(job) for site in hospitals]
    assert len({result["model_hash"] for result in results}) == 1
    assert_is_the_pooled_heart_fit(results[0], data)
    assert link(authority, others[0])["via"] == spare.name

    # A piece's header ends with its topic. The sites find the sums in what they decrypt; the relays do not.
    marker = bytes([len(COHORT)]) + COHORT.encode()
    seen = {site: (site.notes / "decrypted").read_bytes() for site in sites.daemons}
    assert all(marker in seen[site] for site in hospitals)
    assert all(b"net.relay" in seen[relay] and marker not in seen[relay] for relay in relays)


@pytest.mark.parametrize("drops", [3, pytest.param(50, marks=soak)])
def test_a_link_that_is_silently_dropped_again_and_again_leaks_nothing(sites, proxy, drops):
    hub, near, far = nodes = one_site_behind(proxy, sites, heartbeat=0.25, handshake=2, backoff_cap=0.5)
    expected = near.result(near.begin(**LOGISTIC))
    jobs = []

    def peers():
        return [len(site.call("status")["peers"]) for site in nodes]

    def totals():
        return np.sum([site.counts() for site in nodes], axis=0)

    def drop_during_a_job():
        (far.notes / "computing").unlink(missing_ok=True)
        jobs.append(far.begin_and_hold(near, **LOGISTIC))
        proxy.drop()
        far.release()
        eventually(lambda: peers() == [0, 0, 0])
        proxy.restore()
        for site in nodes:
            result = site.result(jobs[-1])
            assert (result["model_hash"], result["rounds"]) == (expected["model_hash"], expected["rounds"])
        eventually(lambda: peers() == [2, 2, 2])

    drop_during_a_job()
    before = totals()
    for _ in range(drops - 1):
        drop_during_a_job()
    print("tasks, sockets and MB of the three, before:", before, "after:", totals())
    eventually(lambda: (totals() - before <= (0, 0, 10)).all())
    assert len(hub.call("jobs")) == drops + 1
    released = [[each["what"] for each in far.job(job)["released"]] for job in jobs]
    assert released[0] and all(each == released[0] for each in released)


@pytest.mark.parametrize(("idle_limit", "heartbeat"), [(1, 0.25), pytest.param(10, 5, marks=soak)])
def test_a_site_that_computes_for_five_times_a_proxys_idle_limit_still_counts(
    sites, proxy, idle_limit, heartbeat
):
    proxy.idle_limit = idle_limit
    _, near, far = one_site_behind(proxy, sites, heartbeat=heartbeat)
    job = far.begin_and_hold(near, **LOGISTIC, holdout=False)
    connections = proxy.accepted
    time.sleep(5 * idle_limit)
    if idle_limit > 1:  # a loaded machine may pause a daemon for a second, and it then redials
        assert proxy.accepted == connections and proxy.idled_out == 0
    far.release()
    result = near.result(job)
    assert (sorted(result["members"]), result["rows"]) == (["far", "hub", "near"], 240)


@soak
def test_32_daemons_from_one_invite_finish_one_job(sites):
    (founder,) = sites.add("n0", options=["--open"])
    invite, began = founder.invite(), time.monotonic()
    for number in range(1, 32):
        site = sites.new(f"n{number}")
        where = ("--listen", f"127.0.0.1:{site.port}") if number % 4 else ("--no-listen",)
        site.launch("--name", site.name, *where, "--join", invite)
    nodes = [site.ready() for site in sites.daemons]
    sites.level()
    joined, frames = time.monotonic(), [table(seed) for seed in range(32)]
    sites.share_all(save(sites.folder, frames), "--trust-exact", ",".join(site.name for site in nodes))
    shared = time.monotonic()
    job = founder.begin(model="linear", label="cost", holdout=False, partners={"parties": 32})
    results = [site.result(job) for site in nodes]
    print(f"joined in {joined - began:.0f} s, trained in {time.monotonic() - shared:.0f} s")
    assert len({result["model_hash"] for result in results}) == 1 and len(results[0]["members"]) == 32
    rows = pd.concat(frames)
    pooled = LinearRegression().fit(rows[["u", "v", "y"]], rows.cost)
    assert [results[0]["coef"][name] for name in "uv"] == pytest.approx(pooled.coef_[:2], abs=1e-6)


async def harass(port, network, member, rounds):
    """Every kind of bad peer. Each must be hung up on."""
    address = f"127.0.0.1:{port}"

    async def say(key, *frames):
        with suppress(Unreachable):  # a member is turned away for a while after its first breach
            async with bare_link(address, key, network) as link:
                for frame in frames:
                    await link.send(frame)
                await hung_up(link)

    async def shout(data):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(data)
        with suppress(ConnectionError):
            await asyncio.wait_for(reader.read(), 60)
        writer.close()

    chain, stranger = CHAIN.encode(), SigningKey.generate
    idlers = asyncio.gather(*(shout(b"GET / HTTP/1.1\r\nHost: sl") for _ in range(MAX_HANDSHAKES + 20)))
    for _ in range(rounds):
        await asyncio.gather(
            shout(b"\0" + os.urandom(1 << 20)),
            say(stranger(), bytes(1 << 20)),
            say(stranger(), os.urandom(100)),
            say(stranger(), piece(FrameKind.MESSAGE, chain, b"early")),
            say(stranger(), *[piece(FrameKind.REQUEST, b"join.genesis") * 64] * 50),
            say(member, piece(FrameKind.ACCEPT), piece(FrameKind.MESSAGE, chain, b"x", size=1 << 40)),
        )
        flood = [piece(FrameKind.KEEP) * 64] * 100
        await say(member, piece(FrameKind.ACCEPT), *flood, piece(FrameKind.MESSAGE, chain, b"\xc1 malformed"))
        assert "wrong network" in await probe(address, member, b"another network", timeout=60)
    await idlers


@pytest.mark.parametrize("rounds", [5, pytest.param(300, marks=soak)])
def test_status_answers_and_a_job_goes_on_among_bad_peers(sites, background, rounds):
    target, *others, rogue = (Observed(sites, name, handshake=3, penalty=0) for name in "abcr")
    target.enter(None)
    for site in [site.enter(target) for site in (*others, rogue)]:
        site.ready()
    rogue.stop()
    sites.share_all(save(sites.folder, [table(seed) for seed in range(3)]), "--trust-exact", "members")
    job = target.begin(**SLOW)
    first = eventually(lambda: target.job(job)["round"])
    before, network = target.counts(), bytes.fromhex(target.call("status")["network"])

    attack = background(harass(target.port, network, read_key(rogue.home), rounds))
    waits = []
    while not waits or not attack.done():
        asked = time.monotonic()
        assert {"b", "c"} <= set(target.call("status")["peers"])
        waits.append(time.monotonic() - asked)
        time.sleep(0.1)
    attack.result()
    assert target.job(job)["round"] > first
    print(f"status: median {np.median(waits):.3f} s, slowest {max(waits):.3f} s;", before, target.counts())
    target.call("cancel", job=job)
    assert target.result(target.begin(**LOGISTIC))["converged"]
    eventually(lambda: target.counts()[1] <= before[1])
    assert target.counts()[2] < before[2] + 50
    assert "over the limit" in target.log.read_text()


def test_the_heart_job_across_firewalls_loss_and_delay(sites, data, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    with Internet(delay=0.025, loss=0.02) as internet:
        hosts = {}
        for name in (*HEART[:3], "relay"):
            host, site = internet.host(), Observed(sites, name, upgrade_cap=1, handshake=5)
            host.firewalled = name != "relay"
            site.client.call = site.call = host.inside(site.client.call)
            site.launch, site.attempt = host.inside(site.launch), host.inside(site.attempt)
            hosts[site] = host
        *hospitals, relay = sites.daemons
        for site in (relay, *hospitals):
            site.enter(None if site is relay else relay, "--listen", f"{hosts[site].address}:7420")
        for site in hospitals:
            site.ready()
        sites.share_heart(data, "--trust-exact", "members", among=hospitals)
        began = time.monotonic()
        result = hospitals[0].result(hospitals[0].begin("heart", **HEART_JOB))
        print(f"{time.monotonic() - began:.1f} s, {internet.lost} packets lost, {internet.filtered} filtered")
        assert_is_the_pooled_heart_fit(result, data)
        assert internet.lost and internet.filtered
        assert link(*hospitals[:2])["via"] == "relay"

        hosts[hospitals[1]].firewalled = False
        eventually(lambda: link(*hospitals[:2])["address"] == f"{hosts[hospitals[1]].address}:7420")
