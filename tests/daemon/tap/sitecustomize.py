"""Put on a daemon's PYTHONPATH, this records each frame before it is encrypted, and each sum's own input."""

import json
import os
import sys

if "start" in sys.orig_argv:
    from p2pnode.cohort.sessions import Session
    from p2pnode.net.frames import FrameQueue

    plain_frame, plain_sum = FrameQueue.frame, Session.sum

    def frame(self, chunk):
        data = plain_frame(self, chunk)
        with open(os.environ["TAP"] + ".frames", "ab") as file:
            file.write(data)
        return data

    def secure_sum(self, what, values, *, magnitude, precision):
        total = plain_sum(self, what, values, magnitude=magnitude, precision=precision)
        with open(os.environ["TAP"] + ".sums", "a") as file:
            print(
                json.dumps([values.ravel().tolist(), total.ravel().tolist(), magnitude, precision]), file=file
            )
        return total

    FrameQueue.frame, Session.sum = frame, secure_sum
