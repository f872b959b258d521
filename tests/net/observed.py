"""Runs a real daemon that a test can look into: python observed.py SETTINGS p2pnode's-arguments...

SETTINGS is JSON. `timings` changes the network's timings. In the folder `notes`, the daemon writes all that
it decrypts to `decrypted` (with `tap`) and its count of tasks to `tasks` (on SIGUSR1), and each round of a
job computes for as long as the file `busy` exists, having created `computing`.
"""

import asyncio
import gc
import json
import signal
import sys
from functools import wraps
from pathlib import Path

from p2pnode.cli.main import main
from p2pnode.jobs.computation import Computation
from p2pnode.net.handshake import Cipher
from p2pnode.net.limits import Timings
from p2pnode.net.network import Network

if __name__ == "__main__":
    settings = json.loads(sys.argv.pop(1))
    notes = Path(settings["notes"])
    Network.__init__.__defaults__ = (Timings(**settings["timings"]),)
    real_open, real_progress = Cipher.open, Computation.progress

    def tapped(cipher, frame):
        plain = real_open(cipher, frame)
        with (notes / "decrypted").open("ab") as file:
            file.write(plain)
        return plain

    @wraps(real_progress)  # its annotations decode what the job's process sends
    def progress(computation, *arguments):
        while (notes / "busy").exists():
            (notes / "computing").touch()
            sum(number * number for number in range(100_000))
        real_progress(computation, *arguments)

    def count_tasks(*_):
        gc.collect()
        (notes / "tasks").write_text(str(len(asyncio.all_tasks())))

    if settings["tap"]:
        Cipher.open = tapped
    Computation.progress = progress
    signal.signal(signal.SIGUSR1, count_tasks)
    main()
