"""Child processes that do a daemon's heavy work, so that it can be ended at once and leaves no memory behind.

Parent and child call each other's functions over a pair of pipes. Arguments travel as MessagePack, and are
decoded into the types that the function declares.
"""

import fcntl
import importlib
import os
import resource
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from functools import cache
from typing import IO, Any, TypeVar, cast

import msgspec
import numpy as np
from msgspec import Raw, Struct

from p2pnode.errors import UserError
from p2pnode.memory import resident_bytes
from p2pnode.models.errors import ModelError, SiteError
from p2pnode.version import VERSION

T = TypeVar("T")

_FAULTS = (SiteError, ModelError, UserError, MemoryError)  # the most specific first


class ChildEnded(Exception):
    """The child is gone, and gave no answer."""


class ChildFailed(Exception):
    """An error that nobody foresaw. The child has written its traceback to the log."""


class _Call(Struct, array_like=True, tag=0):
    function: str
    arguments: list[Raw]
    answered: bool = True


class _Return(Struct, array_like=True, tag=1):
    value: Raw


class _Raise(Struct, array_like=True, tag=2):
    kind: str
    arguments: list[str]
    errno: int | None = None

    def error(self) -> Exception:
        if self.errno is not None:
            return OSError(self.errno, *self.arguments)
        known = next((kind for kind in _FAULTS if kind.__name__ == self.kind), None)
        return known(*self.arguments) if known else ChildFailed(f"{self.kind}: {self.arguments[0]}")


def _pack_array(array: Any) -> Any:
    if not isinstance(array, np.ndarray):
        raise NotImplementedError
    return array.dtype.str, array.shape, array.tobytes()


def _unpack_array(_: object, packed: Any) -> Any:
    dtype, shape, data = packed
    return np.frombuffer(data, dtype).reshape(shape).copy()


def _encode(value: object) -> Raw:
    return Raw(msgspec.msgpack.encode(value, enc_hook=_pack_array))


def _decode(data: Raw, kind: Any) -> Any:
    return msgspec.msgpack.decode(data, type=kind, dec_hook=_unpack_array)


class Caller:
    """One end. Only one thread at a time may use it."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self._reader, self._writer = reader, writer

    def call(self, function: str, returns: type[T], *arguments: object, host: object = None) -> T:
        """Until the answer comes, the other end may call the methods of `host`."""
        self._send(_Call(function, list(map(_encode, arguments))))
        while isinstance(message := self._receive(), _Call):
            self._answer(message, host)
        if isinstance(message, _Raise):
            raise message.error()
        return cast(T, _decode(message.value, returns))

    def notify(self, function: str, *arguments: object) -> None:
        self._send(_Call(function, list(map(_encode, arguments)), answered=False))

    def serve(self, host: object) -> None:
        """Answer calls for ever, and send back what they raise."""
        while isinstance(message := self._receive(), _Call):
            try:
                self._answer(message, host)
            except ChildEnded:
                raise
            except (Exception, SystemExit) as error:
                self._send(_described(error))

    def _answer(self, call: _Call, host: object) -> None:
        function = getattr(host, call.function)
        value = function(*map(_decode, call.arguments, function.__annotations__.values()))
        if call.answered:
            self._send(_Return(_encode(value)))

    def _send(self, message: _Call | _Return | _Raise) -> None:
        data = msgspec.msgpack.encode(message)
        try:
            self._writer.writelines([len(data).to_bytes(8), data])
            self._writer.flush()
        except (OSError, ValueError):
            raise ChildEnded from None

    def _receive(self) -> _Call | _Return | _Raise:
        try:
            data = self._reader.read(int.from_bytes(self._reader.read(8)))
            return cast(_Call, msgspec.msgpack.decode(data, type=_Call | _Return | _Raise))
        except (OSError, ValueError, msgspec.DecodeError):
            raise ChildEnded from None


def _described(error: BaseException) -> _Raise:
    if isinstance(error, OSError) and error.errno:
        return _Raise("OSError", [error.strerror or ""], error.errno)
    kind = next((kind for kind in _FAULTS if isinstance(error, kind)), type(error))
    if kind not in _FAULTS:
        traceback.print_exception(error)
    texts = [str(error), error.private] if isinstance(error, ModelError) else [str(error)]
    return _Raise(kind.__name__, [text.encode(errors="replace").decode() for text in texts])


class Child(Caller):
    """A process that serves the functions of `module`."""

    def __init__(self, module: str) -> None:
        # Imports make many objects and little garbage, so fewer collections start a child sooner.
        start = "import gc; gc.set_threshold(20_000); from p2pnode.child import main; main()"
        lifeline, self._lifeline = os.pipe()  # nothing is written to it, and it closes when this process ends
        with open(lifeline, "rb"):
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", start, module, VERSION, str(lifeline)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[lifeline],
                umask=0o077,
                start_new_session=True,  # so that whatever it starts in turn can be ended with it
            )
        self._ending = threading.Lock()
        assert self._process.stdin and self._process.stdout
        super().__init__(self._process.stdout, self._process.stdin)

    def end(self) -> None:
        """Any thread may call it, at any time. It does not wait."""
        if self._ending.acquire(blocking=False):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            threading.Thread(target=self._reap, name="reaper", daemon=True).start()

    def ended_by(self) -> int:
        """The signal, once it has been ended."""
        return -self._process.wait()

    def resident_bytes(self) -> int:
        return resident_bytes(self._process.pid)

    def _reap(self) -> None:
        with suppress(OSError):
            self._writer.close()
        self._reader.close()
        os.close(self._lifeline)
        self._process.wait()


@cache
def parent() -> Caller:
    """In a child, its end of the pipes. Whatever else it prints goes to the log."""
    reading, writing = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # A fork that kept the pipe open would hide this process's death from the parent.
    os.register_at_fork(after_in_child=lambda: (os.dup2(0, reading), os.dup2(0, writing)))
    return Caller(os.fdopen(reading, "rb"), os.fdopen(writing, "wb"))


class _Upgraded:
    def __getattr__(self, _: str) -> None:
        raise UserError("p2pnode was upgraded while this daemon ran. Restart the daemon.")


def _end_with_parent(lifeline: int) -> None:
    """By the kernel's SIGIO to this whole process group, since a long call into C would hold up a thread."""
    if sys.platform != "linux":  # where the signal does not end a process by itself
        signal.signal(signal.SIGIO, lambda *_: os.killpg(0, signal.SIGKILL))
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def main() -> None:
    module, version, lifeline = sys.argv[1:]
    # A service manager signals all of a daemon's processes at once, and the daemon must be the first to know.
    signal.signal(signal.SIGTERM, lambda *_: None)
    _end_with_parent(int(lifeline))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump would hold rows
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # out of memory, Linux ends this process and not the daemon
    pipe = parent()
    with suppress(ChildEnded):
        pipe.serve(importlib.import_module(module) if version == VERSION else _Upgraded())
    os.killpg(0, signal.SIGKILL)
