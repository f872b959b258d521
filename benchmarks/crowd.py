"""A large fleet in one process: the real analysis, masks, hub and contracts, with no sockets or disks."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from msgspec.structs import asdict
from nacl.signing import SigningKey
from sklearn.linear_model import LogisticRegression

from benchmarks.common import Options, print_table
from p2pnode.chain.codec import encode
from p2pnode.chain.contracts import dispatch as contracts
from p2pnode.chain.contracts import jobs, members
from p2pnode.chain.contracts.matching import MAX_FLEET, FleetRequest, JobRequest
from p2pnode.chain.contracts.offers import OFFERS, Offer, OfferedColumn, offer_key
from p2pnode.chain.contracts.pledges import ANSWER, Finish, Pledge, Start, consent_to, result_of
from p2pnode.chain.signing import digest, model_hash, node_id, sign
from p2pnode.chain.state import Draft
from p2pnode.chain.transactions import execute, make_transaction
from p2pnode.cohort.errors import Stopped
from p2pnode.cohort.member import CohortMember
from p2pnode.cohort.send_queue import CohortFrame
from p2pnode.jobs.messages import session_id
from p2pnode.models.analyses import dispatch
from p2pnode.models.analyses.analysis import Outcome
from p2pnode.models.plan import Column, Plan
from p2pnode.models.rows import LocalRows
from p2pnode.models.seam import Batch, Site, SiteRows
from p2pnode.mpc.messages import Message
from p2pnode.mpc.operations import Seat
from p2pnode.mpc.star import Hub, Spoke, pair_secrets, public_key
from p2pnode.net import wire

ROWS, NAMES = 40, ("a", "b", "c")
DROPPING = 0.3
MOMENTS = 16  # at which a device may drop: before the start, or at one of the first sums
NETWORK = PLAN_HASH = bytes(32)
PLAN = dispatch.check_plan(
    Plan(
        model="logistic",
        features=tuple(Column(name, "numeric") for name in NAMES),
        label=Column("y", "numeric"),
        holdout=False,
        inference=True,
        fleet=True,
        tolerant=True,
    )
)


@dataclass(eq=False)
class Device:
    """It is its own `Owner`, and agrees to everything."""

    key: SigningKey
    rows: np.ndarray
    drops_at: float  # a half means just after it has sent its part of that sum
    point: dict[str, float] = field(default_factory=dict)
    cost: Counter[str] = field(default_factory=Counter)  # bytes, and nanoseconds

    @property
    def id(self) -> bytes:
        return node_id(self.key)

    def reached(self, point: dict[str, float]) -> None:
        self.point = point

    def standardised(self) -> None: ...

    def progress(self, round_number: int, change: float) -> None: ...

    def stage(self, name: str, done: float | None = None) -> None: ...

    def confirm(self, risk: str) -> None: ...


class _Epoch:
    """It ends with the results, or once the hub waits only for devices that are gone."""

    def __init__(self, crowd: "Crowd", devices: list[Device], name: bytes, secrets: list[bytes]) -> None:
        self.crowd, self.name, self.lock = crowd, name, threading.RLock()
        self.keys = {each.id: public_key(secret) for each, secret in zip(devices, secrets, strict=True)}
        self.hub = Hub(list(self.keys), None)
        self.hub.outgoing.clear()
        self.gone: set[bytes] = set()
        self.members = {d.id: _Member(self, d, secret) for d, secret in zip(devices, secrets, strict=True)}

    def deliver(self, sender: "_Member", message: Message) -> None:
        began, crowd = time.thread_time_ns(), self.crowd
        self._count(sender, message)
        self.hub.receive(sender.device.id, message)
        if self.hub.fault:
            raise self.hub.fault
        if self.hub.complete:
            self.hub.publish()
            crowd.moment += 1
        outgoing, self.hub.outgoing = self.hub.outgoing, []
        for peer, answer in outgoing:
            self._count(self.members[peer], answer)
            self.members[peer].receive(crowd.devices[0].id, answer)
        crowd.hub["time"] += (spent := time.thread_time_ns() - began)
        sender.device.cost["time"] -= spent

    def end_if_stuck(self) -> None:
        if len(waiting := self.hub.waiting_for()) <= len(self.gone) and self.gone.issuperset(waiting):
            for member in self.members.values():
                member.close()

    def _count(self, member: "_Member", message: Message) -> None:
        size = len(wire.encode(CohortFrame(self.name, message)))
        member.device.cost["bytes"] += size
        self.crowd.hub["bytes"] += size


class _Member(CohortMember):
    def __init__(self, epoch: _Epoch, device: Device, secret: bytes) -> None:
        began = time.thread_time_ns()
        seat = Seat.of(device.id, list(epoch.keys), epoch.crowd.devices[0].id)
        spoke = Spoke(seat, 0, pair_secrets(device.id, secret, epoch.keys, epoch.name))
        super().__init__(seat, epoch.name, spoke, epoch.lock)
        self.epoch, self.device = epoch, device
        device.cost["time"] += time.thread_time_ns() - began

    def _dispatch(self) -> None:
        epoch, moment = self.epoch, self.epoch.crowd.moment
        outgoing, self._exchange.outgoing = self._exchange.outgoing, []
        for _, message in outgoing if self.device.drops_at > moment else ():
            epoch.deliver(self, message)
        if self.device.drops_at < moment + 1:
            epoch.gone.add(self.device.id)
            self.close()
        epoch.end_if_stuck()

    def run(self, resumes: bool) -> Outcome | None:
        device, began = self.device, time.thread_time_ns()
        batch = Batch(dict(zip((*NAMES, "y"), device.rows.T, strict=True)), ROWS, 0)
        nothing = Batch({name: np.empty(0) for name in batch.columns}, 0, 0)
        rows = SiteRows(*(cast(Any, LocalRows([each].__iter__)) for each in (batch, nothing)))
        earlier = dict(device.point) if resumes else None
        site = Site(rows, digest("job", (device.id, self.epoch.name)), device, "", (), True, earlier)
        try:
            with self.epoch.lock:  # one device at a time, since BLAS has room for few threads
                outcome = dispatch.run(PLAN, site, self)
                self.finish()
        except Stopped:
            return None
        finally:
            device.cost["time"] += time.thread_time_ns() - began
        return None if device.id in self.epoch.gone else outcome


class Crowd:
    """The first device is the hub, and stays."""

    def __init__(self, size: int, seed: int, dropping: float = DROPPING) -> None:
        self.random, numbers = random.Random(seed), np.random.default_rng(seed)
        self.hub, self.chain = Counter[str](), Counter[str]()
        self.moment = self.height = 0
        leavers = set(self.random.sample(range(1, size), round(size * dropping)))
        self.devices = []
        for at in range(size):
            x = numbers.normal(at % 3 - 1, 1, (ROWS, len(NAMES)))
            y = x @ [1, -0.5, 0.2] + numbers.logistic(size=ROWS) > 0
            drops_at = self.random.randrange(-2, 2 * MOMENTS - 2) / 2 if at in leavers else np.inf
            self.devices.append(Device(SigningKey(self.random.randbytes(32)), np.c_[x, y], drops_at))
        self.state = Draft()
        members.found(self.state, members.Genesis(self.devices[0].id, "0", False, 2, bytes(32)))
        columns = tuple(OfferedColumn(name, "numeric") for name in (*NAMES, "y"))
        for at, device in enumerate(self.devices):
            if at:
                members.enrol(self.state, device.id, str(at), 0)
            OFFERS.put(self.state, offer_key(device.id, "t"), Offer("t", columns, 2, ("logistic",), 1, 1))
        plain = JobRequest(
            "t", "logistic", columns[:-1], columns[-1:], PLAN_HASH, (), True, MAX_FLEET, 2, False
        )
        self.request = FleetRequest(**asdict(plain), cost=0, analyst=False, study=None)
        self.job = jobs.job_id(self.devices[0].id, self.request)

    def fit(self) -> tuple[Outcome, list[Device]]:
        """The result, and whose rows counted."""
        by_id = {device.id: device for device in self.devices}
        self._record(self.request)
        while True:
            epoch = jobs.JOBS.require(self.state, self.job).epoch
            seated = map(by_id.__getitem__, jobs.JOBS.require(self.state, self.job).members)
            devices = [each for each in seated if each.drops_at >= 0]
            secrets = [self.random.randbytes(32) for _ in devices]
            run = _Epoch(self, devices, session_id(self.job, epoch), secrets)
            consents = (
                (d, key, consent_to(self.job, PLAN_HASH, epoch, key))
                for d, key in zip(devices, run.keys.values(), strict=True)
            )
            pledges = tuple(
                Pledge(d.id, key, sign(d.key, ANSWER, NETWORK, said)) for d, key, said in consents
            )
            self._record(Start(self.job, epoch, pledges, ()))
            with ThreadPoolExecutor(len(devices)) as pool:
                outcomes = list(pool.map(_Member.run, run.members.values(), [epoch > 1] * len(devices)))
            if not run.gone:
                break
            self._record(jobs.SkipMany(self.job, epoch, tuple(sorted(run.gone)), "offline"))
            self.moment += 1
        results = (result_of(self.job, PLAN_HASH, epoch, model_hash(o.document), ()) for o in outcomes if o)
        signatures = tuple(
            sign(d.key, ANSWER, NETWORK, said) for d, said in zip(devices, results, strict=True)
        )
        assert outcomes[0]
        self._record(Finish(self.job, epoch, model_hash(outcomes[0].document), (), signatures))
        return outcomes[0], devices

    def _record(self, body: contracts.Body) -> None:
        """Every member receives this, and runs it."""
        self.height += 1
        transaction = make_transaction(
            self.devices[0].key, NETWORK, body, self.height, self.random.randbytes(16)
        )
        began = time.thread_time_ns()
        execute(self.state, transaction, NETWORK, self.height, 2)
        self.chain.update(time=time.thread_time_ns() - began, bytes=len(encode(transaction)))


def error(outcome: Outcome, devices: list[Device]) -> float:
    """The largest difference from scikit-learn's coefficients on these devices' rows."""
    rows = np.vstack([each.rows for each in devices])
    pooled = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(rows[:, :-1], rows[:, -1])
    found = [each["estimate"] for each in outcome.report["inference"]["terms"]]
    return float(np.abs(np.r_[pooled.intercept_, pooled.coef_[0]] - found).max())


def measure(options: Options) -> None:
    def spent(cost: Counter[str], count: int = 1) -> str:
        return f"{cost['bytes'] / count / 1000:,.0f} kB, {cost['time'] / count / 1e9:.2f} s"

    def row(size: int, dropping: float) -> tuple[str, ...]:
        crowd = Crowd(size, 0, dropping)
        outcome, counted = crowd.fit()
        epochs = jobs.JOBS.require(crowd.state, crowd.job).epoch
        device = Counter({kind: sum(each.cost[kind] for each in counted) for kind in ("bytes", "time")})
        costs = spent(device, len(counted)), spent(crowd.hub), spent(crowd.chain)
        return f"{size:,}", f"{len(counted):,}", str(epochs), f"{error(outcome, counted):.0e}", *costs

    sizes = [max(round(size * options.scale), 6) for size in (100, 1000)]
    print_table(
        "A simulated fleet's logistic regression: traffic and CPU",
        ("Devices", "Counted", "Epochs", "Error", "A device's sums", "The hub's sums", "Each member's chain"),
        (row(size, dropping) for dropping in (0, DROPPING) for size in sizes),
    )
