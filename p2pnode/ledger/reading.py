"""Opening a chain to read it whole: the node's own, whether or not its daemon runs, or an export."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from p2pnode.chain.errors import Invalid
from p2pnode.chain.execution import RulesTooNew
from p2pnode.chain.export import Chain, read_export
from p2pnode.chain.store import Store
from p2pnode.errors import UserError
from p2pnode.home import Home

_ADVICE = "Start the daemon afresh, which fetches it again, or restore a backup."


@contextmanager
def own_chain(home: Home) -> Iterator[Chain]:
    """The chain as it is now. Final blocks never change, so a running daemon cannot disturb the reading."""
    missing = UserError(f"{home.folder} holds no chain. Give the node's --home, or an export with --chain.")
    if not home.chain_db.exists():
        if home.has_been_member():
            raise UserError(f"{home.chain_db} is missing. {_ADVICE}")
        raise missing
    with closing(Store(home.chain_db, read_only=True)) as store, _explained(home.chain_db, _ADVICE):
        if (chain := store.as_chain()) is None:
            raise missing
        yield chain


@contextmanager
def exported_chain(path: Path) -> Iterator[Chain]:
    with path.open("rb") as file, _explained(path, "Ask a member for a new `p2pnode chain export`."):
        yield read_export(file)


@contextmanager
def _explained(path: Path, advice: str) -> Iterator[None]:
    try:
        yield
    except Invalid as fault:
        raise UserError(f"{path} is not a sound chain: {fault}. {advice}") from None
    except RulesTooNew as reason:
        raise UserError(str(reason)) from None
