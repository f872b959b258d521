"""What earlier releases wrote must still open. release.py made the files."""

import gzip
from contextlib import closing

import pytest

from p2pnode.backup import restore
from p2pnode.chain.audit import audit
from p2pnode.chain.export import Replay
from p2pnode.chain.signing import node_id
from p2pnode.chain.store import Store
from p2pnode.errors import UserError
from p2pnode.home import Home
from p2pnode.identity import read_key
from p2pnode.ledger.invite import parse_invite
from p2pnode.ledger.reading import exported_chain, own_chain
from p2pnode.ledger.tickets import Tickets
from tests.membership.council import node
from tests.membership.release import RELEASED
from tests.membership.story import MODEL


@pytest.fixture(params=sorted(folder.name for folder in RELEASED.iterdir()))
def release(request, tmp_path):
    for path in (RELEASED / request.param).iterdir():
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        (tmp_path / path.name.removesuffix(".gz")).write_bytes(data)
    return tmp_path


def test_the_export_and_the_store_vouch_for_the_model(release):
    with exported_chain(release / "chain.export") as exported, own_chain(Home(release)) as stored:
        provenance = audit(exported, MODEL)
        assert provenance == audit(stored, MODEL)
    assert sorted(act.name for act in provenance.jobs[0].signed) == ["north", "south", "zürich"]


def test_the_stored_state_is_what_its_blocks_lead_to(release):
    with own_chain(Home(release)) as chain, closing(Store(release / "chain.db")) as store:
        replay = Replay(chain)
        keys = {key for _, changes in replay for key in changes.writes}
        assert len(keys) > 50
        assert {key: store.get(key) for key in keys} == {key: replay.state.get(key) for key in keys}


def test_the_invite_is_still_good(release):
    invite = parse_invite((release / "invite.txt").read_text())
    with closing(Tickets(release / "invites.db", node("north"))) as tickets:
        key = node_id(invite.ticket.key())
        assert tickets.check(key, node("newcomer")) == key
    assert invite.entry_points[0].addresses == ("127.0.0.1:7420",)


def test_the_backup_restores_as_a_marked_copy(release):
    home = Home(release / "restored")
    assert restore(home, release / "backup").name == "north"
    assert node_id(read_key(home)) == node("north")
    with closing(Store(home.chain_db)) as store:
        assert store.restored and store.height == 19


def test_a_damaged_backup_is_refused_and_leaves_the_folder_usable(release):
    whole, home = (release / "backup").read_bytes(), Home(release / "restored")
    for data in (b"", whole[:-30], whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]):
        (release / "damaged").write_bytes(data)
        with pytest.raises(UserError, match="is damaged"):
            restore(home, release / "damaged")
    restore(home, release / "backup")
