"""A node's folder: where each of its files lives."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

TABLES_DB = "tables.sqlite"
FRAMES = ".frames-"  # starts the name of a folder that holds a data frame while it is shared


@dataclass(frozen=True)
class Home:
    folder: Path

    @classmethod
    def find(cls, folder: str | os.PathLike[str] | None = None) -> "Home":
        chosen = folder or os.environ.get("P2PNODE_HOME") or platformdirs.user_data_path("p2pnode")
        return cls(Path(chosen).expanduser().absolute())

    def holds_node(self) -> bool:
        """Whether any file shows that a node was started here, whichever others are gone."""
        return any(map(Path.exists, (self.key, self.node_db, self.chain_db))) or self.has_been_member()

    def has_been_member(self) -> bool:
        """These are made only once a node has founded or joined a network."""
        return any(map(Path.exists, (self.journal_db, self.invites_db, self.tables_db)))

    @property
    def key(self) -> Path:
        return self.folder / "identity.key"

    @property
    def next_key(self) -> Path:
        """While `key rotate` is under way."""
        return self.folder / "identity.next"

    @property
    def config(self) -> Path:
        return self.folder / "config.toml"

    @property
    def node_db(self) -> Path:
        return self.folder / "node.db"

    @property
    def chain_db(self) -> Path:
        return self.folder / "chain.db"

    @property
    def peers_db(self) -> Path:
        return self.folder / "peers.db"

    @property
    def journal_db(self) -> Path:
        return self.folder / "journal.db"

    @property
    def invites_db(self) -> Path:
        return self.folder / "invites.db"

    @property
    def tables(self) -> Path:
        return self.folder / "tables"

    @property
    def tables_db(self) -> Path:
        return self.tables / TABLES_DB

    @property
    def api(self) -> Path:
        """The running daemon's port and token."""
        return self.folder / "api.json"

    @property
    def lock(self) -> Path:
        return self.folder / "daemon.lock"
