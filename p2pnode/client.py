"""Calls to the local daemon's control API. Light enough for a quick `status`."""

import http.client
import json
from collections.abc import Callable
from typing import Any

import msgspec

from p2pnode.errors import UserError
from p2pnode.home import Home


class NotRunning(UserError):
    """No daemon answers for this folder."""


class Client:
    def __init__(self, home: Home) -> None:
        self.home = home

    def call(self, action: str, /, **arguments: object) -> Any:
        """Run one of the API's actions and give its JSON answer."""
        not_running = NotRunning(f"No daemon is running for {self.home.folder}. Start one: p2pnode start")
        try:
            api = json.loads(self.home.api.read_bytes())
        except FileNotFoundError:
            raise not_running from None
        try:
            body = msgspec.json.encode(arguments)
        except UnicodeEncodeError as error:
            raise UserError(f"{error.object!r} is not valid UTF-8. Rename it, or type it again.") from None
        connection = http.client.HTTPConnection("127.0.0.1", api["port"])
        try:
            headers = {"Authorization": f"Bearer {api['token']}"}
            connection.request("POST", f"/api/{action}", body, headers)
            response = connection.getresponse()
            answer = json.loads(response.read())
        except (OSError, http.client.HTTPException, ValueError):
            raise not_running from None
        finally:
            connection.close()
        if response.status == http.HTTPStatus.UNAUTHORIZED:  # another daemon has taken a dead one's port
            raise not_running
        if response.status != http.HTTPStatus.OK:
            raise UserError(answer["error"])
        return answer

    def publish(self, table: str, waiting: Callable[[str], None]) -> None:
        """Return once the chain has the last `share` or `unshare` of this table."""
        if not self.call("published", name=table):
            waiting("Waiting for the authorities to record it. The daemon goes on if you stop here.")
            while not self.call("published", name=table):
                pass

    def follow(self, job: str, changed: Callable[[dict[str, Any]], None]) -> Any:
        """Report each change in a job until it ends, then give its result."""
        seen = self.call("progress", job=job)
        try:
            while seen["state"] not in ("done", "failed", "cancelled"):
                changed(seen)
                seen = self.call("progress", job=seen["job"], seen=seen)
        except NotRunning:
            raise NotRunning(
                f"The daemon stopped. The job carries on once it is started: p2pnode result {seen['job']}"
            ) from None
        return self.call("result", job=seen["job"])
