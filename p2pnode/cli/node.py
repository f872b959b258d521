"""Commands on the node itself: start, status, peers, block."""

import logging
import os
from typing import Any

import click

from p2pnode.cli.common import call, home, json_option, report
from p2pnode.common.database import StorageError
from p2pnode.common.names import counted, listed
from p2pnode.config import DEFAULT_LISTEN, read_config
from p2pnode.text import printable, table


class _LogFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record), keep="\n")

    def formatException(self, ei: Any) -> str:
        """A damaged file is no bug, wherever it is met."""
        return str(ei[1]) if isinstance(ei[1], StorageError) else super().formatException(ei)


@click.command()
@click.option("--name", help="What the other members call this node, for good. Default: the host's name.")
@click.option(
    "--listen", metavar="HOST:PORT", help=f"Where to accept connections. Default: {DEFAULT_LISTEN}."
)
@click.option("--no-listen", is_flag=True, help="Open no port, and take part through other members.")
@click.option(
    "--advertise", metavar="HOST:PORT", multiple=True, help="The address that others dial, or a wss:// URL."
)
@click.option("--join", "invite", metavar="INVITE", help="Join the network that made this invite.")
@click.option("--open", "is_open", is_flag=True, help="Found a network that anyone with its invite may join.")
def start(
    name: str | None,
    listen: str | None,
    no_listen: bool,
    advertise: tuple[str, ...],
    invite: str | None,
    is_open: bool,
) -> None:
    """Run the daemon in the foreground.

    The first start founds a network or, with --join, joins one. Later starts need no options.
    """
    if no_listen and (listen or advertise):
        raise click.UsageError("--no-listen opens no port. Leave out --listen and --advertise.")
    config = read_config(home())
    # Before NumPy loads. Daemons that share a machine would otherwise each take every core.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[variable] = str(config.threads)
    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormat("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("p2pnode").setLevel(config.log_level.upper())

    from p2pnode import memory

    memory.prepare()

    from p2pnode import daemon
    from p2pnode.entrance import Start

    addresses = tuple(filter(None, advertise)) if advertise else None
    daemon.run(home(), config, Start(name, False if no_listen else listen, addresses, invite, is_open))


def _describe_status(node: dict[str, Any]) -> str:
    faults = node["faults_survived"]
    survives = f"survives {counted(faults, 'fault')}" if faults else "survives no fault; four survive one"
    syncing = ", syncing" if node["syncing"] else ""
    rows = [
        ("Node", f"{node['name']} ({node['id'][:24]}), p2pnode {node['version']}"),
        ("Network", f"{node['network']} ({'open' if node['open'] else 'closed'}, rules {node['rules']})"),
        ("Chain", f"height {node['height']}, head {node['head'][:16]}{syncing}"),
        ("Authorities", f"{listed(node['authorities'])} ({survives})"),
        ("Peers", f"{listed(node['peers']) or 'none'} (of {len(node['members']) - 1} other members)"),
        ("Tables", listed(node["tables"]) or "none"),
        ("Jobs", f"{node['open_jobs']} open"),
        *(("To approve", f"p2pnode approve {job}") for job in node["awaiting_approval"]),
        *(("Warning", warning) for warning in node["warnings"]),
    ]
    return table(rows[0], rows[1:])


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show this node and its network. Succeeds once the node is up and a member."""
    report(call("status"), as_json, _describe_status)


def _link(peer: dict[str, Any]) -> str:
    if peer["self"]:
        return "this node"
    if not peer["connected"]:
        return "not connected"
    return f"through {peer['via']}" if peer["via"] else f"direct, {peer['address']}"


def _role(peer: dict[str, Any]) -> str:
    role = "authority" if peer["authority"] else "member"
    return f"{role}, blocked" if peer["blocked"] else role


def _describe_peers(peers: list[dict[str, Any]]) -> str:
    rows = [(peer["name"], peer["fingerprint"], _role(peer), _link(peer)) for peer in peers]
    return table(("NAME", "FINGERPRINT", "ROLE", "LINK"), rows)


@click.command()
@json_option
def peers(as_json: bool) -> None:
    """List the network's members."""
    report(call("peers"), as_json, _describe_peers)


@click.command()
@click.argument("name")
@click.option("--undo", is_flag=True, help="Lift the block.")
@json_option
def block(name: str, undo: bool, as_json: bool) -> None:
    """Take part in no job with this member, and leave those under way."""
    report(
        call("block", name=name, blocked=not undo),
        as_json,
        lambda names: f"Blocked: {listed(names) or 'no one'}",
    )


commands = [start, status, peers, block]
