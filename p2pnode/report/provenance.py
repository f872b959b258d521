"""Who asked for, consented to and signed a result, as `verify` and the model card show it."""

from p2pnode.chain.audit import Provenance, SignedJob
from p2pnode.chain.contracts.members import fingerprint
from p2pnode.common.names import listed
from p2pnode.models.results.blocks import Cell, Code, ResultTable


def acts(job: SignedJob) -> ResultTable:
    done = {"asked": [job.asked], "consented": job.consented, "signed the result": job.signed}
    rows: list[list[Cell]] = [
        [act.name, Code(fingerprint(bytes.fromhex(act.id))), did, act.height, act.time]
        for did, each in done.items()
        for act in each
    ]
    return ResultTable(["Member", "Key fingerprint", "Did", "Block", "Time (UTC)"], rows, whole=True)


def cautions(provenance: Provenance) -> list[str]:
    found = []
    if provenance.open:
        found.append("The network is open: several of these members may be one person.")
    if provenance.signed_twice:
        found.append(f"The chain holds proof of double signing by {listed(provenance.signed_twice)}.")
    return found
