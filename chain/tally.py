"""Counting the votes of one height, in memory that no authority can grow."""

from collections.abc import Iterator

from p2pnode.chain.votes import Certificate, SignedVote, Step, Vote, certify, over_a_third, quorum

NEAR_ROUNDS = 1  # votes are kept this far from the current round, and for each signer's own latest round
MAX_CONFLICTING = 2  # votes by one signer in one step: enough to prove that it signed twice


class VoteTally:
    def __init__(self, height: int, authorities: int) -> None:
        self.height = height
        self.quorum = quorum(authorities)  # the paper's 2f+1
        self.some_honest = over_a_third(authorities)  # its f+1
        self.latest: dict[bytes, tuple[int, int]] = {}  # each signer's furthest round and step
        self._votes: dict[Vote, dict[bytes, SignedVote]] = {}

    def __iter__(self) -> Iterator[SignedVote]:
        return (signed for signers in self._votes.values() for signed in signers.values())

    def wants(self, signed: SignedVote, round: int) -> bool:
        """Whether a node in `round` has room for this vote, and lacks it."""
        backers = self._votes.get(signed.vote, {})
        if signed.signer in backers or not self._is_kept(signed, round):
            return False
        # A quorum that others saw may rest on an equivocator's third vote, so that one must count here too.
        return len(backers) >= self.some_honest or len(self.rivals(signed)) < MAX_CONFLICTING

    def rivals(self, signed: SignedVote) -> list[SignedVote]:
        """The same signer's votes in the same round and step."""
        return [
            signers[signed.signer]
            for vote, signers in self._votes.items()
            if vote.round == signed.vote.round and vote.step == signed.vote.step and signed.signer in signers
        ]

    def add(self, signed: SignedVote) -> None:
        vote, signer = signed.vote, signed.signer
        self._votes.setdefault(vote, {})[signer] = signed
        self.latest[signer] = max(self.latest.get(signer, (0, 0)), (vote.round, vote.step))

    def prune(self, round: int) -> None:
        for vote in [vote for vote in self._votes if abs(vote.round - round) > NEAR_ROUNDS]:
            signers = self._votes.pop(vote)
            if kept := {signer: signed for signer, signed in signers.items() if self._is_kept(signed, round)}:
                self._votes[vote] = kept

    def count(self, round: int, step: Step, block: bytes | None) -> int:
        return len(self._votes.get(Vote(self.height, round, step, block), ()))

    def certificate(self, round: int, step: Step, block: bytes) -> Certificate | None:
        signers = self._votes.get(Vote(self.height, round, step, block), {})
        return certify(round, signers.values()) if len(signers) >= self.quorum else None

    def reached(self, round: int, step: Step) -> int:
        """How many have voted in this step or beyond it.

        The paper counts only votes in the step. Counting later ones too matters for timeouts alone, and
        means that an authority need remember only its last vote for the others to get past every earlier one.
        """
        return sum(position >= (round, step) for position in self.latest.values())

    def honest_round(self) -> int:
        """The highest round that some honest authority has certainly reached."""
        rounds = sorted((round for round, _ in self.latest.values()), reverse=True)
        return rounds[self.some_honest - 1] if len(rounds) >= self.some_honest else 0

    def _is_kept(self, signed: SignedVote, round: int) -> bool:
        latest, _ = self.latest.get(signed.signer, (0, 0))
        return abs(signed.vote.round - round) <= NEAR_ROUNDS or signed.vote.round >= latest
