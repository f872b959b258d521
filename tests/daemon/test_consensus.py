"""Four real authorities, and what may befall them."""

import resource
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest

from p2pnode.chain.blocks import block_hash
from p2pnode.chain.store import Store
from tests.consensus.faults import Clock, gated
from tests.daemon.tables import LOGISTIC, save, table
from tests.daemons import eventually
from tests.membership.helpers import elect

HOUR = 3600


@pytest.fixture
def background():
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


def start(sites, four, envs=(None,) * 4, advertised=None):
    founder = four[0]
    for site, env in zip(four, envs, strict=True):
        address = f"127.0.0.1:{site.port}"
        joining = () if site is founder else ("--join", founder.ready().invite())
        advertise = advertised[site] if advertised else address
        site.launch("--name", site.name, "--listen", address, "--advertise", advertise, *joining, env=env)
    for site in four:
        site.ready()
    elect(sites, *four)
    sites.level()
    eventually(lambda: all(len(site.call("status")["peers"]) == 3 for site in four))


def new_four(sites):
    return [sites.new(name) for name in "abcd"]


def transact(site):
    """Two transactions, one after the other, that leave the network as it was."""
    for retract in (False, True):
        site.call("vote", action="remove-authority", name=site.name, retract=retract)


def tip(site):
    status = site.call("status")
    return status["height"], status["head"]


def one_tip(sites):
    return eventually(lambda: len(tips := set(map(tip, sites))) == 1 and tips.pop())


def headers(site):
    site.stop()
    with closing(Store(site.home.chain_db)) as store:
        return [final.block.header for final in store.blocks(1, store.height + 1)]


def test_without_the_founder_the_rest_admit_a_newcomer_and_finish_a_job(sites):
    a, b, c, d = four = new_four(sites)
    start(sites, four)
    a.kill()

    e = sites.new("e").launch("--name", "e", "--listen", "127.0.0.1:0", "--join", b.invite())
    eventually(lambda: c.call("vote", action="add-member", name="e"))
    e.ready()
    cohort = [e, c, d]
    sites.share_all(
        save(sites.folder, [table(seed) for seed in range(3)]), "--trust-exact", "members", among=cohort
    )
    job = e.begin(**LOGISTIC)
    results = [eventually(lambda site=site: site.result(job)) for site in cohort]
    assert len({result["model_hash"] for result in results}) == 1
    assert sorted(results[0]["members"]) == ["c", "d", "e"]
    assert one_tip([b, *cohort])


def test_a_split_of_two_and_two_heals_to_one_head_with_nothing_undone(sites, background):
    a, b, c, d = four = new_four(sites)
    with gated(four) as (advertised, split):
        start(sites, four, advertised=advertised)
        height, head = one_tip(four)
        split(a, b)
        eventually(lambda: [site.call("status")["peers"] for site in four] == [["b"], ["a"], ["d"], ["c"]])
        votes = [background(site.call, "vote", action="remove-member", name=site.name) for site in (a, c)]
        assert not wait(votes, timeout=3).done
        assert one_tip(four) == (height, head)

        split()
        assert [vote.result(90)["state"] for vote in votes] == ["open", "open"]
        assert one_tip(four)[0] > height
        for site in four:
            assert sorted(motion["name"] for motion in site.call("votes")["motions"]) == ["a", "c"]
        assert block_hash(headers(b)[height - 1]).hex() == block_hash(headers(d)[height - 1]).hex() == head


def test_after_a_day_with_two_stopped_one_returns_and_blocks_come_again(sites, background, tmp_path):
    a, b, c, d = four = new_four(sites)
    clock = Clock(tmp_path / "clock")
    start(sites, four, [clock.env] * 4)
    before = one_tip(four)
    a.stop()
    b.kill()
    waiting = background(c.call, "vote", action="rules", rules=3)
    for _ in range(48):
        clock.skip(HOUR / 2)
        assert one_tip([c, d]) == before  # asking wakes them, and every timer that is due fires
        time.sleep(0.05)
    assert not waiting.done()

    b.launch(env=clock.env).ready()
    back = time.monotonic()
    assert waiting.result(60)["state"] == "open"
    print(f"the next block came {time.monotonic() - back:.2f} s after the third authority was up")
    assert one_tip([b, c, d])[0] == before[0] + 1


def test_wrong_clocks_change_nothing_and_a_full_disk_stops_one_node_cleanly(sites, tmp_path):
    a, ahead, ancient, full = four = new_four(sites)
    clocks = Clock(tmp_path / "ahead", HOUR), Clock(tmp_path / "1970", -time.time())
    start(sites, four, [None, clocks[0].env, clocks[1].env, None])
    for site in four:
        transact(site)
    height, _ = one_tip(four)

    # From here no file of that process can be written past this size, which its database has outgrown.
    resource.prlimit(full.process.pid, resource.RLIMIT_FSIZE, (32 * 1024,) * 2)
    for site in (a, ahead, ancient):
        transact(site)  # every block now needs the votes of both wrong clocks
    assert full.process.wait(60) == 1
    assert "If the disk is full, make room" in full.log.read_text()

    full.launch().ready()
    assert one_tip(four)[0] == height + 6
    a.kill()
    transact(full)
    assert not full.call("votes")["evidence"]
    ids = [bytes.fromhex(site.call("status")["id"]) for site in (ahead, ancient)]
    dates = {header.proposer: header.time / 1000 for header in headers(full)}
    assert dates[ids[0]] > time.time() + HOUR / 2 and dates[ids[1]] < HOUR


def test_a_founder_restored_from_its_first_day_learns_the_chain_from_members_it_never_knew(sites, tmp_path):
    (a,) = sites.add("a")
    a.run("backup", tmp_path / "backup")
    (b,) = sites.add("b")
    height, head = one_tip([a, b])
    a.kill()

    again = sites.new("a")
    again.run("restore", tmp_path / "backup")
    again.launch().ready()
    eventually(lambda: tip(b)[0] > height)  # its notice, which only it can have signed
    one_tip([again, b])
    assert again.call("status")["members"] == ["a", "b"]
    assert headers(again)[height].previous.hex() == head
