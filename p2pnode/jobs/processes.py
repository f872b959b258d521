"""Each job's own process: started when the job needs it, and ended when the job ends or waits for long."""

import asyncio
import logging
import math
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from p2pnode.child import Child, ChildEnded
from p2pnode.errors import UserError
from p2pnode.jobs.room import Room
from p2pnode.models.analyses.analysis import CheckedPlan, Declaration
from p2pnode.models.plan import Plan

T = TypeVar("T")

log = logging.getLogger(__name__)

IDLE_SECONDS = 2.0  # long enough for a cohort that needs no person to consent
DEVICE_IDLE_SECONDS = 60.0  # and for a large fleet
MAX_IDLE = 4
STANDBY_BYTES = 96 * 2**20  # a device's spare that a job has left any larger is replaced
MAX_PREPARING = 4  # jobs that nobody has agreed to yet, so that requests alone cannot fill the memory
ATTEMPTS = 3
INSPECT_SECONDS = 120  # for a model to load and answer. There is no job yet that an owner could cancel

_TASKS = "p2pnode.jobs.tasks"
_SPARE, _FORM = b"spare", b"form"  # in place of a job's id


class JobProcesses:
    """A process holds nothing that its job cannot work out again, so any can be ended at any time."""

    def __init__(self, room: Room) -> None:
        self.room = room
        self._idle: dict[bytes, tuple[Child, asyncio.TimerHandle]] = {}
        self._stands_by = False
        self._preparing = asyncio.Semaphore(MAX_PREPARING)
        self._declarations: dict[tuple[str, bool], Declaration] = {}

    def stand_by(self, wanted: bool) -> None:
        """Always have a spare, since starting a process is most of what a small job costs a device."""
        if wanted != self._stands_by:
            self._stands_by = wanted
            self.end(_SPARE)
        if wanted and _SPARE not in self._idle:
            self._rest(_SPARE, child := Child(_TASKS))
            with suppress(ChildEnded):
                child.notify("load_models")

    def close(self) -> None:
        for job in list(self._idle):
            self.end(job)

    def warm_up(self, job: bytes) -> None:
        """Let Python start while the job is on its way through the chain."""
        if job not in self._idle and len(self._idle) < MAX_IDLE:
            self._rest(job, self._take(job))

    def end(self, job: bytes) -> None:
        if child := self._wake(job):
            child.end()

    def keep_as_spare(self, job: bytes) -> None:
        """Starting Python takes longer than a small job, and jobs often come in a row."""
        if child := self._wake(job):
            with suppress(ChildEnded):
                child.notify("close_table")
            self._rest(_SPARE, child)
            if self._stands_by and child.resident_bytes() >= STANDBY_BYTES:
                self.end(_SPARE)

    def hand_over(self, draft: bytes, job: bytes) -> None:
        """A request gets its id only once its plan has been checked."""
        if child := self._wake(draft):
            self._rest(job, child)

    async def run(self, job: bytes, work: Callable[[Child], T]) -> T:
        """Do `work` on a thread. If it is cancelled or fails, the process is ended at once."""
        for _ in range(ATTEMPTS):
            child = self._take(job)
            try:
                result = await _on_thread(work, child)
            except BaseException as error:
                child.end()
                if not isinstance(error, ChildEnded):
                    raise
                if await asyncio.to_thread(child.ended_by) == signal.SIGXCPU:
                    raise UserError(
                        f"The job has used the {self.room.config.job_cpu_seconds:,} s of processor time that "
                        "this node gives one. Ask for fewer rounds, or raise job_cpu_seconds in config.toml."
                    ) from None
                log.warning("the process of job %s was ended from outside", job.hex())
            else:
                self._rest(job, child)
                return result
        raise UserError(
            f"The job's process was ended {ATTEMPTS} times, most likely for lack of memory. "
            "Use fewer columns or levels, free some, or raise job_memory_mb in config.toml."
        )

    async def prepare(self, job: bytes, work: Callable[[Child], T]) -> T:
        async with self._preparing:
            return await self.run(job, work)

    async def check(self, job: bytes, plan: Plan) -> CheckedPlan:
        return await self._inspect(job, plan.model, lambda child: child.call("check", CheckedPlan, plan))

    async def declaration(self, name: str, private: bool) -> Declaration:
        if (name, private) not in self._declarations:
            self._declarations[name, private] = await self._inspect(
                _FORM, name, lambda child: child.call("declaration", Declaration, name, private)
            )
        return self._declarations[name, private]

    async def _inspect(self, job: bytes, model: str, work: Callable[[Child], T]) -> T:
        try:
            async with self._preparing, asyncio.timeout(INSPECT_SECONDS):
                return await self.run(job, work)
        except TimeoutError:
            raise UserError(
                f"The model {model} did not load and answer within {INSPECT_SECONDS} s."
            ) from None

    def _take(self, job: bytes) -> Child:
        if child := self._wake(job):
            return child
        child = self._wake(_SPARE) or Child(_TASKS)
        with suppress(ChildEnded):
            child.notify("limit", self.room.memory, self.room.config.job_cpu_seconds)
        return child

    def _wake(self, job: bytes) -> Child | None:
        if job not in self._idle:
            return None
        child, timer = self._idle.pop(job)
        timer.cancel()
        return child

    def _rest(self, job: bytes, child: Child) -> None:
        self.end(job)
        if len(self._idle) == MAX_IDLE:
            self.end(next(iter(self._idle)))
        on_a_device = {_SPARE: math.inf, _FORM: IDLE_SECONDS}.get(job, DEVICE_IDLE_SECONDS)
        seconds = on_a_device if self._stands_by else IDLE_SECONDS
        self._idle[job] = child, asyncio.get_running_loop().call_later(seconds, self.end, job)


async def _on_thread(work: Callable[[Child], T], child: Child) -> T:
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def attempt() -> None:
        try:
            result.set_result(work(child))
        except Exception as error:
            result.set_exception(error)

    # Not a pool's thread: it may wait days for a member, and must not hold up shutdown.
    threading.Thread(target=attempt, name="job", daemon=True).start()
    return await asyncio.wrap_future(result)
