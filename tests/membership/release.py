"""`python -m tests.membership.release` writes this release's fixtures, in tests/membership/released/VERSION.

Every later release must open them, so those of a version that has shipped are never written again.
"""

import gzip
import tempfile
from contextlib import closing
from pathlib import Path

from p2pnode.backup import back_up
from p2pnode.chain.blocks import tip_after
from p2pnode.chain.export import Replay
from p2pnode.chain.storage import Update
from p2pnode.chain.store import Store
from p2pnode.cohort.journal import Journal
from p2pnode.data.catalog import Catalog
from p2pnode.home import Home
from p2pnode.jobs.records import Records
from p2pnode.ledger.invite import EntryPoint, Invite, Landmark, format_invite
from p2pnode.ledger.tickets import Tickets
from p2pnode.net.book import Book
from p2pnode.version import VERSION
from tests.membership.council import key, node
from tests.membership.story import whole_story

RELEASED = Path(__file__).with_name("released")


def write_node(home, story):
    """The folder of the story's founder."""
    home.key.write_text(f"p2pnode-identity-1 {bytes(key('north')).hex()}\n")
    with closing(Store(home.chain_db)) as store:
        store.found(story.genesis)
        for final, changes in Replay(story.chain()):
            tip = tip_after(store.tip, final.block.header)
            with store.saving(Update(tip, (final,), changes.writes, None, resumed=False)) as write:
                write()


def main():
    story, folder = whole_story(), RELEASED / VERSION
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "chain.export").write_bytes(story.export())
    with tempfile.TemporaryDirectory() as scratch:
        home, backup = Home(Path(scratch, "node")), Path(scratch, "backup")
        home.folder.mkdir()
        write_node(home, story)
        with closing(Tickets(home.invites_db, node("north"))) as tickets:
            entry = EntryPoint(node("north"), ("127.0.0.1:7420",))
            invite = Invite(
                story.tip.network,
                Landmark(story.tip.height, story.tip.head),
                (entry,),
                tickets.issue(lifetime=1e11),
            )
        (folder / "invite.txt").write_text(format_invite(invite) + "\n")
        for part in (
            Journal(home.journal_db),
            Book(home.peers_db),
            Catalog(home.tables, bytes(32)),
        ):
            part.close()
        with closing(Records(home.node_db)) as records:
            records.set("genesis", story.genesis)
        back_up(home, backup)
        for path in (home.chain_db, home.invites_db, backup):
            (folder / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))


if __name__ == "__main__":
    main()
