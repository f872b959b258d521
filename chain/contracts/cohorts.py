"""The cohorts that have consented, and those that have standardised, by their columns.

A private job is not among them: its totals have noise, so nothing can be subtracted from them.
"""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from p2pnode.chain.codec import Record
from p2pnode.chain.contracts.call import Call
from p2pnode.chain.contracts.matching import JobRequest, cost_of_request
from p2pnode.chain.signing import digest
from p2pnode.chain.state import StateTable


class Participant(Record, frozen=True):
    member: bytes
    table: str  # empty for an analyst


class CohortRecord(Record, frozen=True):
    """One record for each set of tables and columns, however many jobs it has run."""

    seats: tuple[Participant, ...]
    columns: tuple[str, ...]
    first_start: int = 0
    standardised_by: bytes = b""  # the last job that did so
    standardised_at: int = 0  # its height

    @property
    def sites(self) -> list[bytes]:
        return [seat.member for seat in self.seats if seat.table]

    @property
    def key(self) -> bytes:
        return digest("cohort", (self.seats, self.columns))


COHORTS = StateTable("cohort", CohortRecord)
STARTS = StateTable("starts", int)


def cohort_of(seats: tuple[Participant, ...], request: JobRequest) -> CohortRecord:
    columns = sorted(column.name for column in request.columns)
    return CohortRecord(_in_order(seats), tuple(columns))


def under_current_keys(cohort: CohortRecord, successors: Mapping[bytes, bytes]) -> CohortRecord:
    """A member knows what it saw under an earlier key, and its rows are the same rows."""
    seats = (Participant(successors.get(seat.member, seat.member), seat.table) for seat in cohort.seats)
    return replace(cohort, seats=_in_order(seats))


def _in_order(seats: Iterable[Participant]) -> tuple[Participant, ...]:
    return tuple(sorted(seats, key=lambda seat: seat.member))


def note_consented(call: Call, seats: tuple[Participant, ...], request: JobRequest) -> int:
    """Record that a job starts, and give its place among all starts."""
    place = (STARTS.get(call.state) or 0) + 1
    STARTS.put(call.state, b"", place)
    cohort = cohort_of(seats, request)
    if COHORTS.get(call.state, cohort.key) is None and not cost_of_request(request):
        COHORTS.put(call.state, cohort.key, replace(cohort, first_start=place))
    return place


def note_standardised(call: Call, seats: tuple[Participant, ...], request: JobRequest, job: bytes) -> None:
    if cost_of_request(request):
        return
    key = cohort_of(seats, request).key
    cohort = COHORTS.require(call.state, key)
    COHORTS.put(call.state, key, replace(cohort, standardised_by=job, standardised_at=call.height))
