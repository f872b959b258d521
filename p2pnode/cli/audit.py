"""chain log, chain export and verify. None of them needs the daemon."""

import io
from collections import deque
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from p2pnode.cli.common import home, json_option, report
from p2pnode.common.names import listed
from p2pnode.errors import UserError
from p2pnode.files import check_replaceable, write_whole
from p2pnode.text import printable, table

if TYPE_CHECKING:
    from p2pnode.chain.audit import Provenance
    from p2pnode.chain.export import Chain

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
chain_option = click.option("--chain", "export", type=_FILE, help="Read this export, not the node's chain.")


def _opened(export: Path | None) -> AbstractContextManager["Chain"]:
    from p2pnode.ledger.reading import exported_chain, own_chain

    return exported_chain(export) if export else own_chain(home())


@click.group()
def chain() -> None:
    """Read or export the network's record."""


@chain.command()
@click.option("--job", metavar="JOB", help="Only this job, by any prefix of its id.")
@click.option("--last", type=click.IntRange(min=1), metavar="N", help="Only the last N lines.")
@chain_option
@json_option
def log(job: str | None, last: int | None, export: Path | None, as_json: bool) -> None:
    """Tell the chain's history, checking every block on the way."""
    from p2pnode.chain.history import history

    with _opened(export) as record:
        wanted = (e for e in history(record) if not job or (e.job or "").startswith(job.lower()))
        entries = list(deque(wanted, maxlen=last))
    if not entries:
        raise UserError(f"No job on the chain starts with '{job}'. `p2pnode jobs` lists this node's.")
    report(msgspec.to_builtins(entries), as_json, _story)


@chain.command("export")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@json_option
def export_chain(file: Path, as_json: bool) -> None:
    """Write the whole chain to FILE, for an auditor."""
    from p2pnode.chain.contracts.members import network_id
    from p2pnode.chain.export import FORMAT, write_export

    check_replaceable(file, "export", FORMAT)
    if not file.parent.is_dir():
        raise UserError(f"There is no folder {file.parent}. Make it, or name another file.")
    data = io.BytesIO()
    with _opened(None) as record:
        write_export(data, record)
    write_whole(file, data.getvalue())
    height, genesis = record.preface.height, network_id(record.preface.genesis).hex()
    summary = {"file": str(file), "height": height, "head": record.preface.head.hex(), "genesis": genesis}
    report(summary, as_json, lambda _: f"Wrote {height:,} blocks to {file}.\nGenesis hash: {genesis}")


@click.command()
@click.argument("model", type=_FILE)
@chain_option
@click.option("--genesis", metavar="HASH", help="Fail unless the chain has this genesis hash.")
@click.option("--head", metavar="HASH", help="Fail unless the chain holds the block with this hash.")
@click.option("--study", type=_FILE, help="Fail unless this is the study's file that the owners agreed to.")
@json_option
def verify(
    model: Path, export: Path | None, genesis: str | None, head: str | None, study: Path | None, as_json: bool
) -> None:
    """Check that MODEL, a model or a study's figures, is the file that its whole cohort signed."""
    from p2pnode.chain.audit import Unsigned, audit

    document = model.read_bytes()
    with _opened(export) as record:
        try:
            provenance = audit(record, document, head and head.strip().lower())
        except Unsigned as reason:
            raise UserError(f"{model} is not verified: {reason}.") from None
    if genesis is not None and genesis.strip().lower() != provenance.genesis:
        raise UserError(
            f"{model} is not verified: this is the chain of another network, {provenance.genesis}."
        )
    agreed = _agreed(model, document, provenance, study)
    found = {"verified": True, **msgspec.to_builtins(provenance), **({"study": agreed} if agreed else {})}
    report(found, as_json, lambda _: _verdict(provenance, agreed))


def _agreed(model: Path, document: bytes, provenance: "Provenance", study: Path | None) -> dict[str, Any]:
    """A study's file and figures, if the request that the owners approved is of that very file."""
    from p2pnode.jobs import signed
    from p2pnode.report.provenance import text_hash

    if (protocol := signed.protocol_in(document)) is None:
        if study:
            raise UserError(f"{model} does not hold a study's figures. Leave out --study.")
        return {}
    if not any(job.study == signed.protocol_hash(protocol).hex() for job in provenance.jobs):
        raise UserError(
            f"{model} is not verified: its study is not the one that the owners were asked about."
        )
    if study and study.read_bytes().splitlines() != protocol.text.encode().splitlines():
        raise UserError(f"{model} is not verified: the owners agreed to another file than {study}.")
    return {"text": protocol.text, "sha256": text_hash(protocol.text), "result": signed.report_in(document)}


def _story(entries: list[dict[str, Any]]) -> str:
    rows = [
        (
            entry["height"],
            entry["time"] or "",
            ("  -> " if entry["kind"] == "outcome" else "") + entry["text"],
        )
        for entry in entries
    ]
    return table(("BLOCK", "TIME", "WHAT HAPPENED"), rows)


def _verdict(provenance: "Provenance", agreed: dict[str, Any]) -> str:
    from p2pnode.report.provenance import acts, cautions, spending
    from p2pnode.report.terminal import result_text, table_text

    if agreed:
        lines = [
            result_text(agreed["result"]),
            "",
            "The study's file:",
            *(f"  {printable(line)}" for line in agreed["text"].expandtabs().splitlines()),
            "",
            "Verified: every site signed all these figures, and agreed to that file before any sum.",
            f"SHA-256 of the study's file: {agreed['sha256']}",
            f"Hash of the figures: {provenance.model_hash}",
        ]
    else:
        lines = [
            "Verified: every member of its cohort signed this model.",
            f"Model hash: {provenance.model_hash}",
        ]
    for job in provenance.jobs:
        target = f" of {listed(job.targets)}" if job.targets else ""
        privacy, spends = spending(job)
        lines += [
            "",
            printable(f"Job {job.job}: {job.model}{target} on {listed(job.features)}"),
            table_text(acts(job)),
            f"Made final by the authorities {listed(job.finalised_by)}.",
            privacy,
            *map(table_text, spends),
        ]
    lines += [
        "",
        f"All {provenance.height:,} blocks are sound. Genesis hash: {provenance.genesis}",
        "Anyone can make a chain with these names: compare that hash with one from a member that you trust.",
        "The founder could make one with that hash too. To rule it out, pass such a member's head as --head.",
    ]
    return "\n".join([*lines, *cautions(provenance)])


commands: list[click.Command] = [chain, verify]
