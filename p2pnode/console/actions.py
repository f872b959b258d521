"""All that a console session can do. It cannot share a file, widen a trust or a budget, invite or vote."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import date
from typing import Any

import msgspec

from p2pnode.client import Client
from p2pnode.common.names import listed
from p2pnode.console import fields, form, job_page, jobs, network, own_data
from p2pnode.console.widgets import Page, link
from p2pnode.console.wording import in_form_words
from p2pnode.errors import UserError
from p2pnode.jobs import study_file
from p2pnode.models.options import EVALUATE, STUDY
from p2pnode.report import record
from p2pnode.report.card import model_card
from p2pnode.report.markup import h


def perform(client: Client, action: str, given: Mapping[str, str]) -> Any:
    try:
        return _perform(client, action, defaultdict(str, given))
    except UserError as refusal:
        raise UserError(in_form_words(str(refusal))) from None


def _perform(client: Client, action: str, values: defaultdict[str, str]) -> Any:
    """`values` holds the fields of a form. The answer may have a page to `go` to, a `file` or a `draft`."""
    job = values["job"]
    match action:
        case "status":
            status = client.call("status")
            return {"name": h("span", status["name"]), "waiting": len(status["awaiting_approval"])}
        case "page":
            return _page(client, values)
        case "start":
            return {"go": f"jobs/{_start(client, values)['job']}"}
        case "again":
            return {"go": "new", "draft": fields.of_job(client.call("job", job=job))}
        case "clear":
            return {"go": "new", "draft": {}}
        case "approve":
            epoch, questions = msgspec.json.decode(values["shown"], type=tuple[int, list[str]])
            client.call("approve", job=job, epoch=epoch, questions=questions)
            return {"said": "Approved."}
        case "reject" | "cancel":
            return {"said": client.call(action, job=job)["reason"]}
        case "skip":
            names = msgspec.json.decode(values["names"], type=list[str])
            return {"said": f"Going on with {listed(client.call('skip', job=job, names=names)['members'])}."}
        case "unshare":
            client.call("unshare", name=values["table"])
            return {"said": f"{values['table']} is no longer shared."}
        case "untrust":
            client.call("untrust", name=values["table"], member=values["member"], only=values["list"])
            own = next(each for each in client.call("tables") if each["name"] == values["table"])
            others = record.covering(own, values["list"], values["member"])
            still = f" Such jobs still run without asking you, through {listed(others)}." if others else ""
            return {"said": f"That trust is withdrawn.{still}"}
        case "record":
            text = record.for_audit(client.call("status"), **record.fetch(client))
            return {"file": f"record-{date.today()}.html", "text": text}
        case "model":
            return {"file": f"model-{job}.json", "text": client.call("model", job=job)}
        case "card":
            return {"file": f"report-{job}.html", "text": model_card(client, job)}
    raise UserError(f"The console cannot '{action}'. Reload the page.")


def _start(client: Client, values: fields.Fields) -> Any:
    asked = fields.read(values)
    if values["model"] == STUDY:
        text = values["text"].replace("\r\n", "\n")
        models = fields.model_files(values, study_file.parse(text).model_files)
        return client.call("study", text=text, models=models, partners=asked["partners"])
    if values["model"] == EVALUATE:
        job = values["scored"]
        file = client.call("model_to_score", job=job) if job else fields.model_file(values)
        asked["study"]["evaluated"] = {"file": file}
    return client.call("train", **asked)


def _page(client: Client, values: defaultdict[str, str]) -> Page:
    match values["path"].split("/"):
        case [""]:
            return network.overview(client)
        case ["data"]:
            return own_data.page(client)
        case ["offers"]:
            return network.offers(client)
        case ["history"]:
            return network.history(client, None)
        case ["history", before] if before.isdecimal() and len(before) < 19:
            return network.history(client, int(before))
        case ["jobs"]:
            return jobs.listing(client)
        case ["jobs", job]:
            return job_page.page(client, job)
        case ["new"]:
            return form.page(client, values)
    return Page.of("No such page", h("p", link("", "Go to the overview")), refresh=None)
