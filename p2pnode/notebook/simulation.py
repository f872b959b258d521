"""A study tried in one process: the reader, plan, floors, algorithms and secure sum of a real one."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack

import msgspec
from nacl.hashlib import blake2b

from p2pnode.chain.contracts.matching import MAX_COHORT, misfits
from p2pnode.chain.contracts.offers import Offer
from p2pnode.chain.signing import model_hash
from p2pnode.cohort.errors import CohortError, Unencodable
from p2pnode.cohort.inprocess import run_together
from p2pnode.common.names import fold_name
from p2pnode.data.access import OpenTable, measure
from p2pnode.data.catalog import Catalog
from p2pnode.data.ingest import take as ingest
from p2pnode.data.options import Summary
from p2pnode.errors import UserError
from p2pnode.jobs.own_rows import check_rows, few_rows
from p2pnode.jobs.planning import KnownTable, make_plan
from p2pnode.jobs.requests import offered, request_for
from p2pnode.models.analyses import dispatch
from p2pnode.models.analyses.analysis import Outcome
from p2pnode.models.errors import ModelError, SiteError
from p2pnode.models.options import TrainOptions
from p2pnode.models.plan import Plan
from p2pnode.models.seam import Cohort, Site
from p2pnode.notebook.frames import Data, as_files
from p2pnode.notebook.options import ShareOptions, reading_options
from p2pnode.notebook.result import Result

_TABLE = "the table"
_PAIR = (
    "In a cohort of two, each site can work out the other's totals, so a real partner is asked to approve."
)


@dataclass
class _Owner:
    """Agrees to all that a real owner would be asked, and remembers it."""

    asked: list[str] = field(default_factory=list)

    def standardised(self) -> None: ...

    def progress(self, round_number: int, change: float) -> None: ...

    def reached(self, point: dict[str, float]) -> None: ...

    def stage(self, name: str, done: float | None = None) -> None: ...

    def confirm(self, risk: str) -> None:
        self.asked.append(risk)


def simulate(
    sites: Sequence[Data] | Mapping[str, Data],
    *,
    model: str,
    test: Sequence[Data] | None = None,
    share: ShareOptions | None = None,
    seed: int = 0,
    by: str | None = None,
    **options: Unpack[TrainOptions],
) -> Result:
    """What a real study would give if each site shared its frame or file, and the first asked for `model`.

    `share` holds the options that every site shares with, and `test` each site's test rows. `seed` stands in
    for the nodes' secrets, which choose the held-out fifth and drive a model's own randomness and the noise
    of `epsilon`. So a simulation spends no budget, and protects nobody.
    """
    reading, tables = reading_options(share or {}), _named(sites)
    if test is not None and (not isinstance(test, Sequence) or len(test) != len(tables)):
        raise UserError(f"The option 'test' takes a list of {len(tables)} frames, one for each site.")
    names = list(tables)
    secrets = [blake2b(f"{seed} {at}".encode()).digest() for at in range(len(names))]
    with TemporaryDirectory(prefix="p2pnode-") as scratch, ExitStack() as stack:
        catalogs, offers = [], []
        for at, (name, data) in enumerate(tables.items()):
            catalog = Catalog(Path(scratch, str(at)), secrets[at], take=ingest.take)
            catalogs.append(stack.enter_context(closing(catalog)))
            with (
                _at(name),
                as_files(data, test[at] if test else None, reading, Path(scratch)) as (path, as_read),
            ):
                offers.append(catalog.share(_TABLE, path, as_read))
        kinds = {fold_name(c): k for each in offers[::-1] for c, k in each.columns.items() if k != "empty"}
        with _at(names[0]):
            plan = dispatch.check_plan(
                make_plan({**options, "by": by, "model": model}, KnownTable(offers[0], kinds))
            )
        owners, members = [_Owner() for _ in names], []
        for name, catalog, offer, secret, owner in zip(names, catalogs, offers, secrets, owners, strict=True):
            with _at(name):
                _check_fit(plan, offer)
                selection = catalog.select(catalog.snapshot(_TABLE), plan.query, measure)
                check_rows({"": selection}, "It")
                if risk := few_rows(selection, "It"):
                    owner.confirm(risk)
            table = stack.enter_context(closing(OpenTable(selection.source)))
            members.append(Site(table.rows(selection.source), secret, owner, name))

        def run(at: int, cohort: Cohort) -> Outcome:
            with _at(names[at]):
                outcome = dispatch.run(plan, members[at], cohort)
                return replace(outcome, private=dispatch.compare(plan, members[at], outcome))

        try:
            outcomes = run_together(len(names), run)
        except CohortError as error:
            raise ModelError(str(error)) from None
    if len({outcome.document for outcome in outcomes}) > 1:
        raise ModelError("The sites ended with different models, so a real job would fail.")

    warnings = list(outcomes[0].report["warnings"])
    if len(names) == 2 and plan.epsilon is None:
        warnings.append(_PAIR)
    warnings += [
        f"The column {column!r} is not offered: it {why}."
        for column, why in offers[0].left_out.items()
        if column not in (*(reading.exclude or ()), reading.id)
    ]
    for name, owner, offer, outcome in zip(names, owners, offers, outcomes, strict=True):
        warnings += [f"The owner of {name} would be asked to approve: {question}" for question in owner.asked]
        outcome.private["notes"] = offer.notes + outcome.private["notes"]
    document, private = outcomes[0].document, [outcome.private for outcome in outcomes]
    values = {"job": "", "members": names, "not_in_cohort": {}, **outcomes[0].report, "warnings": warnings}
    files = {
        name: os.path.basename(data) for name, data in tables.items() if isinstance(data, str | os.PathLike)
    }
    values["tables"] = dict.fromkeys(names, "a data frame") | files
    values |= {"model_hash": model_hash(document).hex(), "private": private[0]}
    return Result(msgspec.json.decode(msgspec.json.encode(values)), document, private)  # as a daemon sends it


def _named(sites: Sequence[Data] | Mapping[str, Data]) -> dict[str, Data]:
    if (
        isinstance(sites, str)
        or not isinstance(sites, Sequence | Mapping)
        or not 0 < len(sites) <= MAX_COHORT
    ):
        raise UserError(
            f"Give a list of 1 to {MAX_COHORT} frames, one for each site, or a dictionary of them."
        )
    if isinstance(sites, Mapping):
        return {str(name): data for name, data in sites.items()}
    return {f"site {at}": data for at, data in enumerate(sites, 1)}


@contextmanager
def _at(site: str) -> Iterator[None]:
    try:
        yield
    except (UserError, SiteError, Unencodable) as error:
        raise UserError(f"At {site}: {error}") from None


def _check_fit(plan: Plan, offer: Summary) -> None:
    """By the matching contract's own rule, which reads only the columns and the model."""
    request, columns = request_for(plan, _TABLE, b""), offered(offer.columns)
    own = Offer(table=_TABLE, columns=columns, size=0, models=(request.model,), compute=0, storage=0)
    if faults := misfits(own, request):
        raise UserError(f"Matching would leave this site out, since it {', '.join(faults)}.")
