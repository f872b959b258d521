"""The console command: a single-use link, and a browser that opens one."""

import contextlib
import os
import sys
import tempfile
import threading
import time
from pathlib import Path

import click

from p2pnode.cli.common import home, json_option, report, tell
from p2pnode.client import Client

BROWSER_SECONDS = 30  # for a browser to start and follow its link


def _open_browser(client: Client) -> bool:
    """Other users can read a command line, so the browser is given a private file that holds the link.

    The file is in the home folder, since a sandboxed browser sees neither /tmp nor hidden folders.
    """
    import webbrowser  # here, since every command imports this module

    link = client.call("console_link")["link"]
    try:
        browser = webbrowser.get()
    except webbrowser.Error:
        return False
    with tempfile.NamedTemporaryFile("w", dir=Path.home(), prefix="p2pnode-console-", suffix=".html") as page:
        page.write(f'<!doctype html><meta http-equiv="refresh" content="0; url={link}">')
        page.flush()
        # Some browsers return only when they are closed.
        threading.Thread(target=browser.open, args=[Path(page.name).as_uri()], daemon=True).start()
        give_up = time.monotonic() + BROWSER_SECONDS
        while time.monotonic() < give_up:
            if not client.call("console_link_waits", link=link):
                return True
            time.sleep(0.2)
    return False


def _has_screen() -> bool:
    """Without one, the browser would be a text browser, which cannot show the console."""
    return sys.platform == "darwin" or bool({"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys())


@click.command()
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@json_option
def console(no_browser: bool, as_json: bool) -> None:
    """Open this node's web console. The link that is printed works once."""
    client = Client(home())
    entry = client.call("console_link")
    report(entry, as_json, lambda _: entry["link"])
    tell(f"The link works once, within {entry['seconds'] // 60} minutes.")
    if not (no_browser or as_json) and _has_screen():
        with contextlib.suppress(OSError):  # a home folder that cannot be written to
            if _open_browser(client):
                return tell("The console is open in your browser.")
        tell("No browser came. Paste the link into one.")
    else:
        port = entry["port"]
        tell(f"From another machine, first forward its port: ssh -L {port}:127.0.0.1:{port} THIS-HOST")


commands = [console]
