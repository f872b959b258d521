"""The judge of a simulation. It sees only what nodes write and send, never their memory."""

from p2pnode.chain.blocks import block_hash
from p2pnode.chain.codec import encode


class Violation(AssertionError):
    pass


class Fork(Violation):
    pass


class Checker:
    def __init__(self):
        self.final = {}  # the one block of each height
        self.transactions = {}  # the height of each sender's nonce
        self.signed = {}

    def wrote(self, disk, update):
        for height, final in enumerate(update.blocks, start=disk.tip.height + 1):
            header = final.block.header
            if header.height != height:
                raise Violation(f"block {header.height} was written at height {height}")
            if self.final.setdefault(height, block_hash(header)) != block_hash(header):
                raise Fork(f"two blocks are final at height {height}")
            for transaction in final.block.transactions:
                content = transaction.content
                if self.transactions.setdefault(encode(content), height) != height:
                    raise Violation("one transaction is in two blocks")

    def sent(self, sender, disk, message):
        if message.height > disk.tip.height:
            raise Violation("a node announced a block that is not on its disk")
        for signed in message.votes:
            vote = signed.vote
            if signed.signer != sender:
                continue
            slot = sender, vote.height, vote.round, vote.step
            if slot not in self.signed:
                stored = disk.promises.votes if disk.promises else ()
                if not any((s.vote.height, s.vote.round, s.vote.step) >= slot[1:] for s in stored):
                    raise Violation("a vote left before it was on disk")
            if self.signed.setdefault(slot, vote.block) != vote.block:
                raise Violation(f"an honest authority signed twice at height {vote.height}")

    def reported(self, disk, outcome):
        if isinstance(outcome, bytes) and disk.get(b"included/" + outcome) is None:
            raise Violation("a transaction was called final before it was on disk")

    def settled(self, disks):
        if any(disk.tip.height != max(self.final) or disk.writes != disks[0].writes for disk in disks):
            raise Violation(f"the network fell silent at heights {[disk.tip.height for disk in disks]}")
