"""Calls to the local daemon's control API. Light enough for a quick `status`."""

import http.client
import json
import selectors
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from typing import Any

import msgspec

from p2pnode.errors import UserError
from p2pnode.home import Home

PULSE_SECONDS, PATIENCE = 3, 15
RESTART_SECONDS = 60
ENDED = ("done", "failed", "cancelled")  # a job's last states


class NotRunning(UserError):
    """No daemon answers for this folder."""


def describe_api(port: int, token: str) -> bytes:
    """The text of api.json. The checksum keeps the token from going to a port that damage has changed."""
    return msgspec.json.encode(
        {"port": port, "token": token, "checksum": zlib.crc32(f"{port} {token}".encode())}
    )


def _feel_pulse(port: int) -> None:
    """An action may take hours, so a daemon that is slow is told from one that is frozen by asking again."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    with closing(connection), suppress(ConnectionError):  # one that is stopping may yet answer
        connection.request("GET", "/health")
        connection.getresponse().read()


class Client:
    def __init__(self, home: Home) -> None:
        self.home = home

    def call(self, action: str, /, **arguments: object) -> Any:
        """Run one of the API's actions and give its JSON answer."""
        port, token = self._api()
        try:
            body = msgspec.json.encode(arguments)
        except UnicodeEncodeError as error:
            raise UserError(f"{error.object!r} is not valid UTF-8. Rename it, or type it again.") from None
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        try:
            headers = {"Authorization": f"Bearer {token}"}
            connection.request("POST", f"/api/{action}", body, headers)
            with selectors.DefaultSelector() as waiting:
                waiting.register(connection.sock, selectors.EVENT_READ)
                while not waiting.select(PULSE_SECONDS):
                    _feel_pulse(port)
            response = connection.getresponse()
            answer = json.loads(response.read())
        except TimeoutError:
            raise UserError(
                f"The daemon for {self.home.folder} has not answered for {PATIENCE} s. If it was paused, let "
                "it go on. Otherwise restart it; jobs carry on."
            ) from None
        except (OSError, http.client.HTTPException, ValueError):
            raise self._not_running() from None
        finally:
            connection.close()
        if response.status == http.HTTPStatus.UNAUTHORIZED:  # another daemon has taken a dead one's port
            raise self._not_running()
        if response.status != http.HTTPStatus.OK:
            raise UserError(answer["error"])
        return answer

    def _not_running(self) -> NotRunning:
        return NotRunning(f"No daemon is running for {self.home.folder}. Start one: p2pnode start")

    def _api(self) -> tuple[int, str]:
        try:
            api = json.loads(self.home.api.read_bytes())
            port, token = api["port"], api["token"]
            if api == json.loads(describe_api(port, token)):
                return int(port), token.encode("ascii").decode()
        except FileNotFoundError:
            raise self._not_running() from None
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise NotRunning(
            f"{self.home.api} is damaged, or is that of a daemon that ran before an upgrade. Try once more "
            "in a few seconds. Then stop any daemon of this node, and run: p2pnode start"
        )

    def publish(self, table: str, waiting: Callable[[str], None]) -> None:
        """Return once the chain has the last `share` or `unshare` of this table."""
        if not self.call("published", name=table):
            waiting("Waiting for the authorities to record it. The daemon goes on if you stop here.")
            while not self.call("published", name=table):
                pass

    def approve(self, shown: Mapping[str, Any]) -> Any:
        """Consent to the cohort and the questions that `review` gave, and to no later change."""
        return self.call("approve", job=shown["job"], epoch=shown["epoch"], questions=shown["questions"])

    def rotate_key(self) -> tuple[str, str]:
        """The node's former id and its new one, once the daemon is back under that."""
        old = self.call("status")["id"]
        with suppress(NotRunning):  # it has restarted before it could answer
            self.call("rotate_key")
        give_up = time.monotonic() + RESTART_SECONDS
        while time.monotonic() < give_up:
            with suppress(UserError):
                if (new := self.call("status")["id"]) != old:
                    return old, new
            time.sleep(0.1)
        raise UserError("The daemon has not come back. Start it: it finishes the change by itself.")

    def follow(self, job: str, changed: Callable[[dict[str, Any]], None]) -> Any:
        """Report each change in a job until it ends, then give its result."""
        seen = self.call("progress", job=job)
        try:
            while seen["state"] not in ENDED:
                changed(seen)
                seen = self.call("progress", job=seen["job"], seen=seen)
        except NotRunning:
            raise NotRunning(
                f"The daemon stopped. The job carries on once it is started: p2pnode result {seen['job']}"
            ) from None
        return self.call("result", job=seen["job"])
