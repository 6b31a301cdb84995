"""The `skysieve` command with its clock moved, so that nothing in an old state has expired.

python -m tests.released.clock SECONDS status
"""

import runpy
import sys
import time

if __name__ == "__main__":
    shift_s, real_time = float(sys.argv.pop(1)), time.time
    time.time = lambda: real_time() + shift_s
    time.time_ns = lambda: int(time.time() * 1e9)
    runpy.run_module("workers", run_name="__main__")
