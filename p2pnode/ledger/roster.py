"""Keeping the network's members in step with the chain's."""

from p2pnode.chain.blocks import Block
from p2pnode.chain.contracts import governance
from p2pnode.chain.contracts.rotation import Rotate
from p2pnode.net.limits import MAX_ADDRESSES
from p2pnode.net.network import Network


def follow_members(network: Network, block: Block) -> None:
    """A member's new key is dialled where its old one was."""
    contents = [transaction.content for transaction in block.transactions]
    for each in contents:
        if isinstance(each.body, Rotate) and (addresses := network.addresses(each.sender)):
            network.introduce(each.body.key, addresses[:MAX_ADDRESSES])
    if any(isinstance(each.body, governance.Body | Rotate) for each in contents):
        network.members_changed()
