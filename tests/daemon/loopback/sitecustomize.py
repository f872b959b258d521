"""Ends a daemon before it can bind to anything but loopback."""

import os
import sys


def _check(event, arguments):
    if event == "socket.bind" and isinstance(arguments[1], tuple) and arguments[1][0] != "127.0.0.1":
        os.write(2, f"Traceback: tried to open {arguments[1]}\n".encode())
        os._exit(70)


sys.addaudithook(_check)
