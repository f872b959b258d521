"""One writer for each node's folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from filelock import FileLock, Timeout

from p2pnode.errors import UserError
from p2pnode.home import Home

WAIT_SECONDS = 0.5


@contextmanager
def locked(home: Home, advice: str) -> Iterator[None]:
    """Two daemons with one key would sign twice, so deleting the lock file must not let a second one in."""
    with ExitStack() as stack:
        folder = os.open(home.folder, os.O_RDONLY)
        stack.callback(os.close, folder)
        try:
            stack.enter_context(FileLock(home.lock, timeout=WAIT_SECONDS, mode=0o600))
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (Timeout, BlockingIOError):
            raise UserError(f"A daemon is running for {home.folder} already. {advice}") from None
        except OSError as error:
            if error.filename:  # else it is a network file system, which locks no folder
                raise
        yield
