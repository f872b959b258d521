"""A network of daemon processes on this machine."""

import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from p2pnode.client import Client
from p2pnode.errors import UserError
from p2pnode.home import Home

START_SECONDS = 120
STOP_SECONDS = 20


class Daemon:
    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self.home = Home(folder)
        self.client = Client(self.home)
        self.log = folder.with_name(f"{folder.name}.log")
        self.process: subprocess.Popen[bytes] | None = None

    def command(self, *arguments: object) -> list[str]:
        # -P: a folder in the working directory must not stand in for a package.
        return [sys.executable, "-P", "-m", "p2pnode", "--home", str(self.home.folder), *map(str, arguments)]

    def launch(
        self, *options: object, env: Mapping[str, str] | None = None, under: Sequence[str] = ()
    ) -> Self:
        """Run `start` with these options, perhaps `under` another program, and do not wait."""
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*under, *self.command("start", *options)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
            )
        return self

    def ready(self) -> Self:
        """Wait until the node is up and a member."""
        give_up = time.monotonic() + START_SECONDS
        while self.process is not None and self.process.poll() is None and time.monotonic() < give_up:
            with suppress(UserError):
                self.client.call("status")
                return self
            time.sleep(0.05)
        raise UserError(
            f"The daemon {self.name} did not start:\n{self.log.read_text(errors='replace')[-2000:]}"
        )

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self.process is not None:
            self.process.send_signal(how)
            try:
                self.process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()


class Consortium:
    """The first daemon founds the network. All are stopped when the `with` block ends."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.daemons: list[Daemon] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for daemon in self.daemons:
            if daemon.process is not None:
                daemon.process.terminate()
        for daemon in self.daemons:
            daemon.stop()

    def add(self, *names: str) -> list[Daemon]:
        """Start these nodes side by side, and return once they are all members."""
        added = []
        for name in names:
            daemon = Daemon(self.folder / f"node-{len(self.daemons)}", name)
            joining = ("--join", self.daemons[0].ready().client.call("invite")) if self.daemons else ()
            self.daemons.append(daemon)
            added.append(daemon.launch("--name", name, "--listen", "127.0.0.1:0", *joining))
        return [daemon.ready() for daemon in added]
