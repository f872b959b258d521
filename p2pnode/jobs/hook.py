"""The owner's own program, run when a job awaits their approval."""

import logging
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

from p2pnode.jobs.records import JobRecord

log = logging.getLogger(__name__)

HOOK_SECONDS = 30


class ApprovalHook:
    def __init__(self, command: tuple[str, ...]) -> None:
        self._command = command
        self._one_at_a_time = ThreadPoolExecutor(1)

    def run(self, record: JobRecord, requester: str, reason: str) -> None:
        """Peers' words reach the program only as environment values, never through a shell."""
        facts = {"JOB": record.id.hex(), "TABLE": record.table, "REQUESTER": requester, "REASON": reason}
        if self._command:
            self._one_at_a_time.submit(self._run, {f"P2PNODE_{name}": fact for name, fact in facts.items()})

    def close(self) -> None:
        self._one_at_a_time.shutdown(wait=False, cancel_futures=True)

    def _run(self, facts: dict[str, str]) -> None:
        try:
            hook = subprocess.Popen(
                self._command, env=os.environ | facts, stdin=subprocess.DEVNULL, start_new_session=True
            )
            if status := hook.wait(HOOK_SECONDS):
                log.warning("on_approval failed: it ended with status %d", status)
        except subprocess.TimeoutExpired as error:
            os.killpg(hook.pid, signal.SIGKILL)  # with whatever it has started
            hook.wait()
            log.warning("on_approval failed: %s", error)
        except (OSError, ValueError) as error:
            log.warning("on_approval failed: %s", error)
