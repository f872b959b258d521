"""Time to finality with four authorities, and a newcomer's sync. Prints one JSON line.

Each node is a process of its own with the daemon's ledger, SQLite store and encrypted channels on loopback.
"""

import argparse
import asyncio
import json
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.chain_forge import IDS, KEYS, NETWORK, Forge, founded, offer
from p2pnode.chain.contracts.members import MEMBERS
from p2pnode.chain.store import Store
from p2pnode.ledger.ledger import Ledger
from p2pnode.net.network import Network

AUTHORITIES = 4
COLUMNS = 14  # in the offer that each transaction carries, which makes it about 1 KB


def _chain_path(folder: Path, number: int) -> Path:
    return folder / f"chain{number}.db"


@asynccontextmanager
async def _node(folder: Path, number: int, ports: Sequence[int]) -> AsyncIterator[tuple[Ledger, Network]]:
    """Node `number`, told where the nodes before it listen."""
    with closing(Store(_chain_path(folder, number))) as store:
        key, book = KEYS[number], folder / f"book{number}.db"
        network = Network(key, NETWORK, book, lambda: {member for member, _ in MEMBERS.items(store)})
        ledger = Ledger(store, key, network)
        ledger.on_block(lambda _: network.members_changed())
        for peer, port in zip(IDS, ports, strict=False):
            network.introduce(peer, [f"127.0.0.1:{port}"])
        await network.start(("127.0.0.1", 0))
        async with asyncio.TaskGroup() as group:
            running = group.create_task(ledger.run())
            yield ledger, network
            running.cancel()
        await network.close()


async def _serve(folder: Path, number: int, ports: Sequence[int], parent: Connection) -> None:
    """Report the port, then time as many submissions as each order asks for."""
    async with _node(folder, number, ports) as (ledger, network):
        parent.send_bytes(json.dumps(network.port).encode())
        while count := json.loads(await asyncio.to_thread(parent.recv_bytes)):
            seconds = []
            for _ in range(count):
                start = time.perf_counter()
                await ledger.submit(offer(columns=COLUMNS))
                seconds.append(time.perf_counter() - start)
            parent.send_bytes(json.dumps(seconds).encode())


def _authority(folder: Path, number: int, ports: Sequence[int], parent: Connection) -> None:
    asyncio.run(_serve(folder, number, ports, parent))


def _submit(child: Connection, count: int) -> list[float]:
    child.send_bytes(json.dumps(count).encode())
    return list(json.loads(child.recv_bytes()))


async def _sync(folder: Path, ports: Sequence[int], height: int) -> float:
    Forge().to_store(_chain_path(folder, AUTHORITIES)).close()
    start = time.perf_counter()
    async with _node(folder, AUTHORITIES, ports) as (ledger, _):
        await ledger.until(lambda: ledger.height >= height)
        return time.perf_counter() - start


def _write_chains(folder: Path, blocks: int) -> int:
    forge = founded(AUTHORITIES, AUTHORITIES)
    while forge.tip.height < blocks - 1:
        forge.extend(forge.transaction(IDS[forge.tip.height % AUTHORITIES], offer(columns=COLUMNS)))
    forge.admit(AUTHORITIES)
    for number in range(AUTHORITIES):
        forge.to_store(_chain_path(folder, number)).close()
    return forge.tip.height


def measure(blocks: int, submissions: int) -> dict[str, float]:
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        height = _write_chains(folder, blocks)
        ports: list[int] = []
        children = []
        for number in range(AUTHORITIES):
            child, parent = context.Pipe()
            process = context.Process(target=_authority, args=(folder, number, ports, parent))
            process.start()
            stack.callback(process.join)
            stack.callback(child.send_bytes, b"0")
            parent.close()
            ports.append(json.loads(child.recv_bytes()))
            children.append(child)
        sync = asyncio.run(_sync(folder, ports, height))
        seconds = [taken for child in children for taken in _submit(child, submissions // AUTHORITIES)]
    return {
        "authorities": AUTHORITIES,
        "submissions": len(seconds),
        "finality_median_ms": round(1000 * statistics.median(seconds), 1),
        "finality_p95_ms": round(1000 * statistics.quantiles(seconds, n=20)[-1], 1),
        "blocks": height,
        "sync_s": round(sync, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=10_000, help="the length of the chain")
    parser.add_argument("--submissions", type=int, default=400, help="shared evenly among the authorities")
    options = parser.parse_args()
    print(json.dumps(measure(options.blocks, options.submissions)))


if __name__ == "__main__":
    main()
