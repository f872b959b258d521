"""With this folder on PYTHONPATH, a process's clocks are off by the two numbers in the file $TEST_CLOCK."""

import mmap
import os
import struct
import time

with open(os.environ["TEST_CLOCK"], "rb") as file:
    _offsets = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

_wall, _monotonic = time.time, time.monotonic
time.time = lambda: _wall() + struct.unpack("dd", _offsets)[0]
time.time_ns = lambda: int(time.time() * 1e9)
time.monotonic = lambda: _monotonic() + struct.unpack("dd", _offsets)[1]
