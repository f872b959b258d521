"""Every kind of transaction, and the contract that runs it."""

from p2pnode.chain.contracts import budgets, evidence, governance, jobs, lifecycle, offers, restores, rotation
from p2pnode.chain.contracts.call import Call

Body = (
    evidence.Body
    | governance.Body
    | offers.Body
    | jobs.Body
    | restores.Restored
    | budgets.SetBudget
    | rotation.Rotate
)


def apply(call: Call, body: Body) -> None:
    if isinstance(body, offers.Body):
        offers.apply(call, body)
    elif isinstance(body, jobs.Body):
        lifecycle.apply(call, body)
    elif isinstance(body, governance.Body):
        governance.apply(call, body)
    elif isinstance(body, evidence.Body):
        evidence.apply(call, body)
    elif isinstance(body, budgets.SetBudget):
        budgets.apply(call, body)
    elif isinstance(body, rotation.Rotate):
        rotation.apply(call, body)
