"""Real daemons for tests. The `sites` fixture gives a Sites, and stops every daemon afterwards.

a, b, c = sites.add("a", "b", "c")
sites.share_all([file_a, file_b, file_c], "--trust-exact", "members")
result = a.json("train", "t", "--label", "y", "--model", "logistic")

`run`, `json` and `fails` type a command as a user would. `call` asks the API directly, which is cheaper.
"""

import itertools
import json
import os
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from p2pnode.demo.consortium import Consortium, Daemon
from p2pnode.errors import UserError
from p2pnode.net.book import Book

HEART = ("cleveland", "hungarian", "switzerland", "va")

# Below the range that the kernel hands out, so that no one takes a stopped node's port.
_ports = itertools.cycle(range(10_000 + os.getpid() % 100 * 200, 10_200 + os.getpid() % 100 * 200))


def free_port():
    for port in itertools.islice(_ports, 200):
        try:
            socket.create_server(("127.0.0.1", port)).close()
            return port
        except OSError:
            continue
    raise AssertionError("no free port")


def eventually(condition, seconds=90):
    """The first true value of `condition`. A daemon that is not up yet counts as not yet."""
    give_up, last = time.monotonic() + seconds, None
    while time.monotonic() < give_up:
        try:
            if last := condition():
                return last
        except UserError as error:
            last = error
        time.sleep(0.05)
    raise AssertionError(f"not within {seconds} s; last: {last!r}")


class Site(Daemon):
    def __init__(self, folder, name):
        super().__init__(folder, name)
        self.port = free_port()
        self.call = self.client.call

    def attempt(self, *arguments, timeout=150):
        done = subprocess.run(
            self.command(*arguments),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def run(self, *arguments, **options):
        done = self.attempt(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options))

    def fails(self, *arguments, **options):
        """The message of a command that must fail."""
        done = self.attempt(*arguments, **options)
        assert done.returncode != 0, done.stdout
        return done.stderr

    def configure(self, toml):
        self.home.folder.mkdir(exist_ok=True)
        self.home.config.write_text(toml)
        return self

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self, *options):
        self.stop()
        return self.launch(*options).ready()

    def can_dial(self, other):
        """Whether the other's address, which comes a moment after it has joined, is on this one's disk."""
        with closing(Book(self.home.peers_db, read_only=True)) as book:
            return book.addresses(bytes.fromhex(other.call("status")["id"]))

    def invite(self):
        return self.call("invite")

    def begin(self, table="t", *, partners=None, **study):
        """Start a job through the API, and give its id."""
        return self.call("train", table=table, study=study, partners=partners or {})["job"]

    def job(self, job):
        return self.call("job", job=job)

    def reaches(self, job, *states):
        return eventually(lambda: (view := self.job(job))["state"] in states and view)

    def is_asked(self, job):
        """Why this site's owner must approve."""
        return eventually(lambda: (view := self.job(job))["needs_approval"] and view)["reason"]

    def approve(self, job):
        self.client.approve(self.call("review", job=job))

    def result(self, job):
        self.reaches(job, "done", "failed", "cancelled")
        return self.call("result", job=job)


class Sites(Consortium):
    config = ""  # the config.toml of each new node

    def new(self, name):
        """A node that has not been started."""
        site = Site(self.folder / f"node-{len(self.daemons)}", name)
        self.daemons.append(site)
        return site.configure(self.config) if self.config else site

    def add(self, *names, options=(), inviter=None):
        """Start nodes side by side. The very first founds the network; `options` may replace --listen."""
        added = []
        for name in names:
            host = inviter or (self.daemons[0] if self.daemons else None)
            joining = ("--join", host.ready().invite()) if host else ()
            site = self.new(name)
            listen = (
                () if {"--listen", "--no-listen"} & set(options) else ("--listen", f"127.0.0.1:{site.port}")
            )
            added.append(site.launch("--name", name, *listen, *joining, *options))
        return [site.ready() for site in added]

    def share_all(self, files, *options, name="t", among=None):
        """Each site shares its file, or its (file, more options), and all have seen every offer on return."""
        among = among or self.daemons[: len(files)]

        def share(site, file):
            return site.json("share", *(file if isinstance(file, tuple) else (file,)), "--as", name, *options)

        with ThreadPoolExecutor(4) as pool:
            shared = list(pool.map(share, among, files))
        self.level(among)
        return shared

    def share_heart(self, data, *options, among=None):
        """FLamby's split of the four hospitals, as the table `heart`."""
        folder = data / "heart"
        files = [(folder / f"{site}-train.csv", "--test", folder / f"{site}-test.csv") for site in HEART]
        return self.share_all(files[: len(among or HEART)], *options, name="heart", among=among)

    def level(self, among=None):
        """Wait until these sites have every block that one of them has now."""
        among = among or self.daemons
        height = max(site.call("status")["height"] for site in among)
        eventually(lambda: all(site.call("status")["height"] >= height for site in among))
