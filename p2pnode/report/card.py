"""The model card: one file for a review board, with no scripts and nothing to fetch."""

import json
from datetime import UTC, datetime
from pathlib import Path

from p2pnode.chain.audit import Provenance, Unsigned, audit
from p2pnode.chain.contracts.members import fingerprint
from p2pnode.client import Client
from p2pnode.common.names import counted
from p2pnode.errors import UserError
from p2pnode.files import write_whole
from p2pnode.home import Home
from p2pnode.ledger.reading import own_chain
from p2pnode.report import request
from p2pnode.report.markup import Content, Element, h, html
from p2pnode.report.parts import Cell, aside, bullets, facts, section, styles, table, warnings
from p2pnode.report.private import own_view
from p2pnode.report.request import Job
from p2pnode.report.results import data_facts, findings, heading
from p2pnode.report.terms import Result
from p2pnode.version import VERSION

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_JOINT = (
    "Each site computed on its own rows, and no row left a site. The sites added up their totals by a secure "
    "sum, in which each total is split into secret shards, so that they saw joint totals only."
)
_ASSUMED = (
    "The sites are trusted to follow the protocol. A joint total is exact, and some can rest on one row. "
    "If all the other sites collude, or there are only two, a site's own totals can be worked out."
)


def model_card(client: Client, job: str, *, private: bool = False) -> str:
    """The card of a job that is done. With `private`, it holds this site's own comparison too."""
    result = client.call("result", job=job)
    details = client.call("job", job=result["job"])
    document = client.call("model", job=result["job"]).encode()
    provenance = _audited(client.home, result["job"], document) if details["epoch"] else None
    title = heading(result["model"], result.get("label"))
    sites = counted(len(result["members"]), "site")
    body = h(
        "body.p2pnode",
        h(
            "header",
            aside("Data summary" if result["model"] == "stats" else "Model card"),
            h("h1", title),
            aside(f"{result['rows']:,} rows at {sites}. Job {result['job']}."),
        ),
        h(
            "main",
            warnings(
                ["This copy holds one site's private figures. Do not pass it to other sites."] * private
            ),
            section("Data", data_facts(result), _standardisation(result)),
            _method(details, result, json.loads(document).get("settings", {})),
            findings(result, own_view(result["private"]) if private else None),
            section("Provenance", _provenance(result, provenance)),
        ),
        h("footer", aside(f"Made with p2pnode {VERSION} on {datetime.now(UTC):%Y-%m-%d}.")),
    )
    head = [
        h("meta", charset="utf-8"),
        h("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        h("meta", name="viewport", content="width=device-width, initial-scale=1"),
        h("title", title),
    ]
    return (
        f'<!doctype html>\n<html lang="en"><head>{"".join(map(html, head))}\n'
        f"<style>{styles('results', 'card')}</style></head>\n{html(body)}</html>\n"
    )


def save_card(client: Client, job: str, path: Path, *, private: bool) -> None:
    if not path.parent.is_dir():
        raise UserError(f"There is no folder {path.parent}. Make it, or name another file.")
    if path.exists() and path.suffix.lower() not in (".html", ".htm"):  # perhaps the model, or the data
        raise UserError(f"{path} exists, and is not an HTML file. Name another, such as report.html.")
    write_whole(path, model_card(client, job, private=private).encode())


def _audited(home: Home, job: str, document: bytes) -> Provenance:
    with own_chain(home) as chain:
        try:
            return audit(chain, document)
        except Unsigned as reason:
            raise UserError(f"This node's chain does not vouch for job {job}: {reason}.") from None


def _standardisation(result: Result) -> Element | None:
    if result["model"] == "stats":
        return None
    rows = [[name, mean, result["std"][name]] for name, mean in result["mean"].items()]
    return table(["Column", "Joint mean", "Standard deviation"], rows) if rows else None


def _method(job: Job, result: Result, settings: dict[str, object]) -> Element:
    rows = request.plan_facts(job)
    defaults = [f"{name}={value}" for name, value in settings.items() if name not in job["plan"]["params"]]
    rows.append(("Default parameters", ", ".join(defaults)))
    if "rounds" in result:
        solver = f" of {result['solver']}" if "solver" in result else ""
        state = "converged" if result["converged"] else "NOT CONVERGED"
        rows.append(("Training", f"{state} after {counted(result['rounds'], 'round')}{solver}"))
    if len(result["members"]) == 1:
        return section(
            "Method", h("p", "One site's rows alone. Nothing was sent to another site."), facts(rows)
        )
    return section(
        "Method",
        h("p", _JOINT),
        facts(rows),
        h("h3", "What the sites learnt from one another"),
        bullets(job["disclosures"]),
        h("p", _ASSUMED),
    )


def _provenance(result: Result, provenance: Provenance | None) -> Content:
    model = ("Model hash", h("code", result["model_hash"]))
    if provenance is None:
        return [h("p", "A local job is not on the chain, so nobody has signed this result."), facts([model])]
    job = next(job for job in provenance.jobs if job.job == result["job"])
    acts = {"asked": [job.asked], "consented": job.consented, "signed the result": job.signed}
    rows: list[list[Cell]] = [
        [act.name, h("code", fingerprint(bytes.fromhex(act.id))), did, act.height, act.time]
        for did, done in acts.items()
        for act in done
    ]
    hashes = f"--genesis {provenance.genesis} --head {provenance.head}"
    twice = ", ".join(provenance.signed_twice)
    return [
        warnings(["The network is open: several of these members may be one person."] * provenance.open),
        warnings([f"The chain holds proof of double signing by {twice}."] * bool(twice)),
        table(["Member", "Key fingerprint", "Did", "Block", "Time (UTC)"], rows),
        facts(
            [
                model,
                ("Network", f"{'open' if provenance.open else 'closed'}, founded by {provenance.founder}"),
                ("Genesis hash", h("code", provenance.genesis)),
                ("Made final by", ", ".join(job.finalised_by)),
                ("Checked", f"blocks 1 to {provenance.height:,}, when this card was made"),
            ]
        ),
        h("h3", "How to verify"),
        h(
            "p",
            "The signatures cover the model file, not this page or its scores. Ask any site for two files:",
        ),
        h("pre", f"p2pnode result {job.job} --out model.json\np2pnode chain export chain.bin"),
        h("p", "Confirm these two hashes with a member that you trust. Then, on any machine, offline:"),
        h("pre", f"p2pnode verify model.json --chain chain.bin {hashes}"),
    ]
