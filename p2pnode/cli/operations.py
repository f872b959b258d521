"""doctor, backup, restore, resume, metrics, service and completion."""

import getpass
import os
import re
import sys
from pathlib import Path

import click
import msgspec
from click import shell_completion

from p2pnode.cli.common import call, home, interactive, json_option, report, say, tell
from p2pnode.cli.progress import ProgressBar
from p2pnode.common.names import counted
from p2pnode.config import read_config
from p2pnode.errors import UserError
from p2pnode.text import table

UNIT = """\
[Unit]
Description=p2pnode
Wants=network-online.target
After=network-online.target

[Service]
Type=exec
User={user}
ExecStart={command}
Restart=on-failure
RestartSec=10
UMask=0077
{environment}MemoryMax=80%
TasksMax=1024
LimitNOFILE=65536
OOMPolicy=continue
ProtectSystem=full
{hardening}
[Install]
WantedBy=multi-user.target"""
# Each of these stops a setgid program, such as the one that Postfix's `mail` runs.
HARDENING = """\
NoNewPrivileges=yes
CapabilityBoundingSet=
ProtectKernelTunables=yes
ProtectKernelModules=yes
ProtectControlGroups=yes
PrivateDevices=yes
RestrictSUIDSGID=yes
LockPersonality=yes
"""
PASSED_ON = ("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR")


@click.command()
@click.option(
    "--join", "invite", metavar="INVITE", help="Try this invite's entry points, without spending it."
)
@click.option("--repair", is_flag=True, help="First mend damaged files, accepting what is lost with them.")
@click.option("--network", metavar="ID", help="With --repair: the network whose chain this node has lost.")
@json_option
def doctor(invite: str | None, repair: bool, network: str | None, as_json: bool) -> None:
    """Say what is wrong with this node or its network, whether or not the daemon runs."""
    from p2pnode.diagnosis import diagnose

    if network is not None and not (repair and re.fullmatch(r"[0-9a-fA-F]{64}", network)):
        raise click.UsageError("--network goes with --repair, and takes the 64 digits that `status` shows.")
    if repair and home().holds_node():
        _repair(bytes.fromhex(network) if network else None)
    with ProgressBar("Checking"):
        findings = list(diagnose(home(), invite))
    problems = sum(finding.level == "problem" for finding in findings)
    rows = [(f.level.upper() if f.level == "problem" else f.level, f.check, f.text) for f in findings]
    report(
        {"ok": not problems, "findings": msgspec.to_builtins(findings)},
        as_json,
        lambda _: table(rows[0], rows[1:]),
    )
    if problems:
        raise UserError(f"Found {counted(problems, 'problem')}, listed with what to do.")


def _repair(network: bytes | None) -> None:
    from p2pnode.lock import locked
    from p2pnode.repair import repair

    os.umask(0o077)
    with locked(home(), "Stop it before a repair."):
        repair(home(), network, tell)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@json_option
def backup(file: Path, as_json: bool) -> None:
    """Copy this node to FILE: its key, chain, tables and records. It may be running."""
    from p2pnode.backup import back_up

    with ProgressBar("Copying"):
        manifest = back_up(home(), file)
    text = (
        f"Backed up {manifest.name} at block {manifest.height:,} to {file}.\n"
        "It holds the node's secret key and the shared rows, unencrypted. Keep it as you keep the data."
    )
    report({"file": str(file), **msgspec.to_builtins(manifest)}, as_json, lambda _: text)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@json_option
def restore(file: Path, as_json: bool) -> None:
    """Make a node from a backup, in an empty folder."""
    import p2pnode.backup

    with ProgressBar("Copying"):
        manifest = p2pnode.backup.restore(home(), file)
    text = (
        f"Restored {manifest.name} to {home().folder}, as of {manifest.made} (block {manifest.height:,}).\n"
        "Make sure that the old copy never runs again, then run: p2pnode start\n"
        "Its trust lists and blocks are as they were then, and its unused invites are void."
    )
    report({"home": str(home().folder), **msgspec.to_builtins(manifest)}, as_json, lambda _: text)


@click.command()
@json_option
def resume(as_json: bool) -> None:
    """Let a restored authority sign again without hearing from every member."""
    if interactive():
        tell("If an offline member holds a later block, this splits the network for good.")
        click.confirm("Have you compared heights with every member?", abort=True, err=True)
    report(
        call("resume"), as_json, lambda done: f"This authority signs again, above block {done['height']:,}."
    )


@click.command()
@click.option("--token", is_flag=True, help="Print the lasting, read-only token for a scraper instead.")
def metrics(token: bool) -> None:
    """Print the daemon's metrics in Prometheus's text format."""
    say(call("metrics_token" if token else "metrics").rstrip("\n"))


@click.command()
@click.option("--user", default=getpass.getuser, help="The account that owns the node. Default: this one.")
def service(user: str) -> None:
    """Print a systemd unit that runs this node."""
    words = [sys.executable, "-P", "-m", "p2pnode", "--home", str(home().folder), "start"]
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "%": "%%"})
    command = " ".join(f'"{word.translate(escapes)}"' for word in words).replace("$", "$$")
    passed = (f"{name}={os.environ[name]}".translate(escapes) for name in PASSED_ON if name in os.environ)
    environment = "".join(f'Environment="{each}"\n' for each in passed)
    hardening = "" if read_config(home()).on_approval else HARDENING
    say(UNIT.format(user=user, command=command, environment=environment, hardening=hardening))
    if not home().holds_node():
        tell(f"{home().folder} holds no node yet. Found or join a network with `p2pnode start` first.")


_SHELLS = {
    shell.name: shell
    for shell in (shell_completion.BashComplete, shell_completion.ZshComplete, shell_completion.FishComplete)
}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
def completion(shell: str) -> None:
    """Print the script that makes a shell complete commands and options."""
    root = click.get_current_context().find_root().command
    click.echo(_SHELLS[shell](root, {}, "p2pnode", "_P2PNODE_COMPLETE").source())


commands: list[click.Command] = [doctor, backup, restore, resume, metrics, service, completion]
