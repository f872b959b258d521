"""What one job may cost this machine, and whether a plan can fit at all."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from p2pnode.cohort.journal import check_disk
from p2pnode.config import Config
from p2pnode.errors import UserError
from p2pnode.net.limits import MIB

LEAST_MEMORY = 384 * MIB  # Python, NumPy and SciPy reserve most of this before they hold any row
BYTES_PER_VALUE = 100  # a parameter, with the copies that a fit and a sum keep of it


@dataclass(frozen=True)
class Room:
    config: Config
    folder: Path

    @property
    def memory(self) -> int:
        chosen = self.config.job_memory_mb
        return chosen * MIB if chosen else max(_machine_memory() // 2, LEAST_MEMORY)

    @property
    def disk(self) -> int:
        return min(self.config.job_disk_mb * MIB, shutil.disk_usage(self.folder).free // 4)

    def check(self, values: int) -> None:
        """`values` in the longest sum come from the plan alone, so a refusal tells nothing of the rows."""
        needed = LEAST_MEMORY // 2 + BYTES_PER_VALUE * values
        if needed > self.memory:
            raise UserError(
                f"This job needs at least {needed / MIB:,.0f} MB of memory, and this node gives a job "
                f"{self.memory / MIB:,.0f}. Ask for a smaller model, or raise job_memory_mb in config.toml."
            )
        check_disk(8 * values, self.disk)


def _machine_memory() -> int:
    """Or the share that a container or a service manager allows."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, ValueError):
        group = Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip()
        sizes.append(int(Path("/sys/fs/cgroup", group, "memory.max").read_text()))
    return min(sizes)
