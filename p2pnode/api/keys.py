"""A new key for this node."""

from p2pnode.api.action import Actions
from p2pnode.api.node import RunningNode
from p2pnode.chain.contracts.members import NAMES
from p2pnode.chain.contracts.rotation import rotation_to
from p2pnode.chain.errors import Rejected
from p2pnode.errors import UserError
from p2pnode.identity import next_key

actions = Actions()


@actions.add
async def rotate_key(node: RunningNode) -> str:
    """The new id. The daemon then restarts under it."""
    if node.jobs.active:
        raise UserError("This node has open jobs. Let them finish, or cancel them: p2pnode jobs")
    rotation = rotation_to(next_key(node.home), node.ledger.network, node.network.me)
    try:
        await node.ledger.submit(rotation)
    except Rejected as refusal:
        if NAMES.get(node.ledger.state, rotation.key) is None:
            raise UserError(f"The key stays as it is: {refusal}.") from None
    return rotation.key.hex()
