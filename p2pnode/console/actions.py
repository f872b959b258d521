"""All that a session of the console can do. It cannot share a file, invite or vote."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec

from p2pnode.client import Client
from p2pnode.console import form, jobs, network
from p2pnode.console.widgets import Page, link
from p2pnode.errors import UserError
from p2pnode.report.card import model_card
from p2pnode.report.markup import h


def perform(client: Client, action: str, given: Mapping[str, str]) -> Any:
    """`given` holds the fields of a form. The answer may name a page to `go` to, or a `file` to save."""
    values = defaultdict(str, given)
    job = values["job"]
    match action:
        case "status":
            status = client.call("status")
            return {"name": h("span", status["name"]), "waiting": len(status["awaiting_approval"])}
        case "page":
            return _page(client, values)
        case "start":
            return {"go": f"jobs/{client.call('train', **form.read(values))['job']}"}
        case "approve":
            epoch, questions = msgspec.json.decode(values["shown"], type=tuple[int, list[str]])
            client.call("approve", job=job, epoch=epoch, questions=questions)
            return {"said": "Approved."}
        case "reject" | "cancel":
            return {"said": client.call(action, job=job)["reason"]}
        case "model":
            return {"file": f"model-{job}.json", "text": client.call("model", job=job)}
        case "card":
            return {"file": f"report-{job}.html", "text": model_card(client, job)}
    raise UserError(f"The console cannot '{action}'. Reload the page.")


def _page(client: Client, values: defaultdict[str, str]) -> Page:
    match values["path"].split("/"):
        case [""]:
            return network.overview(client)
        case ["offers"]:
            return network.offers(client)
        case ["history"]:
            return network.history(client, None)
        case ["history", before] if before.isdecimal() and len(before) < 19:
            return network.history(client, int(before))
        case ["jobs"]:
            return jobs.listing(client)
        case ["jobs", job]:
            return jobs.one(client, job)
        case ["new"]:
            return form.page(client, values)
    return Page.of("No such page", h("p", link("", "Go to the overview")), refresh=None)
