"""The model card: one file for a review board, with no scripts and nothing to fetch."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from p2pnode.chain.audit import Provenance, Unsigned, audit
from p2pnode.client import Client
from p2pnode.common.names import counted
from p2pnode.errors import UserError
from p2pnode.home import Home
from p2pnode.ledger.reading import own_chain
from p2pnode.models.options import is_a_model
from p2pnode.models.results.blocks import Facts, ResultTable
from p2pnode.models.results.presentation import present
from p2pnode.report import paper, request
from p2pnode.report.markup import Content, Element, h
from p2pnode.report.pages import draw, draw_body, draw_parts, draw_sections
from p2pnode.report.parts import bullets, facts, section, warnings
from p2pnode.report.provenance import acts, cautions, spending
from p2pnode.report.request import JobView

_JOINT = (
    "Each site computed on its own rows, and no row left a site. The sites added up their totals by a secure "
    "sum, in which each total is split into secret shards, so that they saw joint totals only."
)
_PRIVATE = "This copy holds one site's private figures. Do not pass it to other sites."
_SIGNED_MODEL = "The signatures cover the file that the first command below saves, not this page."
_SIGNED_STUDY = (
    "The signatures cover the study's file and every figure above, which the last command prints again."
)
_ASSUMED = (
    "The sites are trusted to follow the protocol. A joint total is exact, and some can rest on one row. "
    "If all the other sites collude, or there are only two, a site's own totals can be worked out."
)
_NOISY = (
    "Each site added to every total all the noise that its own rows need. So their privacy holds even if all "
    "the other sites collude. For the result to be right, they must bring real rows and follow the protocol."
)


def model_card(client: Client, job: str, *, private: bool = False) -> str:
    """The card of a job that is done. With `private`, it holds this site's own comparison too."""
    result = client.call("result", job=job)
    details = client.call("job", job=result["job"])
    document = client.call("model", job=result["job"]).encode()
    provenance = _audited(client.home, result["job"], document) if details["epoch"] else None
    shown = paper.on_paper(present(result if private else result | {"private": None}))
    leading = [each for each in shown.sections if each.leads]
    title, (data, *findings) = shown.title, shown.sections[len(leading) :]
    is_model = is_a_model(result["model"])
    kind = "Study report" if shown.parts else "Model card" if is_model else "Data summary"
    extent = "A study" if shown.parts else f"{result['rows']:,} rows"
    sites = counted(len(result["members"]), "site")
    method = _method(details, json.loads(document).get("settings", {}))
    return paper.document(
        kind,
        title,
        f"{extent} at {sites}. Job {result['job']}.",
        warnings([_PRIVATE, *shown.warnings] if private else shown.warnings),
        draw_sections(leading),
        section(data.title, draw_body(data)),
        [draw_sections(findings), draw_parts(shown), method]
        if shown.parts
        else [method, draw_sections(findings)],
        section("Standardisation", _standardisation(result)) if is_model and result["mean"] else None,
        section("Provenance", _provenance(result, provenance)),
    )


def save_card(client: Client, job: str, path: Path, *, private: bool) -> None:
    paper.save(path, model_card(client, job, private=private))


def _audited(home: Home, job: str, document: bytes) -> Provenance:
    with own_chain(home) as chain:
        try:
            return audit(chain, document)
        except Unsigned as reason:
            raise UserError(f"This node's chain does not vouch for job {job}: {reason}.") from None


def _standardisation(result: Mapping[str, Any]) -> Content:
    rows = [[name, mean, result["std"][name]] for name, mean in result["mean"].items()]
    return draw(ResultTable(["Column", "Joint mean", "Standard deviation"], rows))


def _method(job: JobView, settings: dict[str, object]) -> Element:
    defaults = [f"{name}={value}" for name, value in settings.items() if name not in job["plan"]["params"]]
    plan = draw(Facts([*request.plan_facts(job), ("Default parameters", ", ".join(defaults))]))
    if study := job["plan"]["study"]:
        plan = [plan, h("h3", "The study's file, as it was agreed"), h("pre", study["text"])]
    if not job["epoch"]:
        return section("Method", h("p", "One site's rows alone. Nothing was sent to another site."), plan)
    return section(
        "Method",
        h("p", _JOINT),
        plan,
        h("h3", "What the sites learnt from one another"),
        bullets(job["disclosures"]),
        h("p", _NOISY if job["plan"]["epsilon"] else _ASSUMED),
    )


def _provenance(result: Mapping[str, Any], provenance: Provenance | None) -> Content:
    is_study, is_model = "analyses" in result, is_a_model(result["model"])
    file = "model.json" if is_model else "study.json" if is_study else "figures.json"
    model = "Model hash" if is_model else "Signed file's hash", h("code", result["model_hash"])
    if provenance is None:
        return [h("p", "A local job is not on the chain, so nobody has signed this result."), facts([model])]
    job = next(job for job in provenance.jobs if job.job == result["job"])
    hashes = f"--genesis {provenance.genesis} --head {provenance.head}"
    privacy, spends = spending(job)
    return [
        warnings(cautions(provenance)),
        draw(acts(job)),
        h("p", privacy),
        *map(draw, spends),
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
        h("p", f"{_SIGNED_STUDY if is_study else _SIGNED_MODEL} Ask any site for two files:"),
        h("pre", f"p2pnode result {job.job} --out {file}\np2pnode chain export chain.bin"),
        h("p", "Confirm these two hashes with a member that you trust. Then, on any machine, offline:"),
        h("pre", f"p2pnode verify {file} --chain chain.bin {hashes}"),
    ]
