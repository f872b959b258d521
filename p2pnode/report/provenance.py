"""Who asked for, consented to and signed a result, as `verify` and the model card show it."""

from nacl.hash import sha256

from p2pnode.chain.audit import Provenance, SignedJob
from p2pnode.chain.contracts.members import fingerprint
from p2pnode.common.accounting import cost_of, in_words
from p2pnode.common.names import listed
from p2pnode.models.results.blocks import Cell, Code, ResultTable


def acts(job: SignedJob) -> ResultTable:
    done = {
        "asked as an analyst" if job.analyst else "asked": [job.asked],
        "consented": job.consented,
        "signed the result": job.signed,
    }
    rows: list[list[Cell]] = [
        [act.name, Code(fingerprint(bytes.fromhex(act.id))), did, act.height, act.time]
        for did, each in done.items()
        for act in each
    ]
    return ResultTable(["Member", "Key fingerprint", "Did", "Block", "Time (UTC)"], rows, whole=True)


def spending(job: SignedJob) -> tuple[str, list[ResultTable]]:
    if job.privacy is None:
        return "It is an exact job: it has no noise, and no privacy budget covers it.", []
    epsilon, delta = job.privacy.epsilon, job.privacy.delta
    rows: list[list[Cell]] = [[each.name, each.table, each.spent, each.budget] for each in job.privacy.sites]
    return (
        f"It is a private job, which cost each site ε = {epsilon:g}, with δ = {delta:g}. From it alone, "
        f"{in_words(cost_of(epsilon))}.",
        [ResultTable(["Member", "Table", "ε spent by all jobs", "Budget"], rows, whole=True)],
    )


def cautions(provenance: Provenance) -> list[str]:
    found = []
    if provenance.open:
        found.append("The network is open: several of these members may be one person.")
    if provenance.signed_twice:
        found.append(f"The chain holds proof of double signing by {listed(provenance.signed_twice)}.")
    return found


def text_hash(text: str) -> str:
    """As `sha256sum` gives it of a study's file."""
    return sha256(text.encode()).decode()
