"""Decoding in child processes, so that a file that crashes or hangs a codec harms nothing else."""

import os
import resource
import select
import subprocess
import sys
import threading
from pathlib import Path
from queue import SimpleQueue

import msgspec

from models.media.decode.result import Decoded
from models.media.limits import MAX_DECODE_MEMORY, MAX_DECODE_S
from streams.errors import Misconfigured, Unavailable

READY = b"ready\n"


class Decoder:
    """Several threads may decode at once. Each call takes an idle child process, or starts one."""

    def __init__(self) -> None:
        self.idle: list[subprocess.Popen[bytes]] = []

    def decode(self, path: Path, folder: Path, limit_s: float = MAX_DECODE_S) -> Decoded:
        """The child returns what it has shortly before `limit_s`. At `limit_s` it is killed."""
        request = msgspec.json.encode((str(path), str(folder), 0.95 * limit_s)) + b"\n"
        for attempt in range(2):  # The first crash may have nothing to do with the file.
            child = _start() if attempt else self._take()
            assert child.stdin and child.stdout
            try:
                os.write(child.stdin.fileno(), request)
                answer = select.poll()
                answer.register(child.stdout)
                if not answer.poll(limit_s * 1000):
                    _kill(child)
                    return Decoded(error="decoding ran out of time", repeatable=False)
                decoded = msgspec.json.decode(child.stdout.readline(), type=Decoded)
            except (BrokenPipeError, msgspec.DecodeError):
                _kill(child)
            else:
                self.idle.append(child)
                if decoded.disk_full:
                    raise Unavailable(f"this machine: the disk is full at {folder.parent}")
                return decoded
        return Decoded(error="it crashes the decoder", repeatable=False)

    def close(self) -> None:
        while self.idle:
            _kill(self.idle.pop())

    def _take(self) -> subprocess.Popen[bytes]:
        try:
            return self.idle.pop()
        except IndexError:
            return _start()


def _kill(child: subprocess.Popen[bytes]) -> None:
    child.kill()
    child.communicate()


def _start() -> subprocess.Popen[bytes]:
    child = subprocess.Popen(
        [sys.executable, "-P", "-W", "ignore", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # The child parses untrusted bytes, so it gets no variable that could hold a secret.
        env={
            "PYTHONPATH": os.pathsep.join(sys.path),
            "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
            "OMP_NUM_THREADS": "1",
        },
        start_new_session=True,  # Ctrl-C must reach only the parent, which finishes its batch.
    )
    if not child.stdout or child.stdout.readline() != READY:
        raise Misconfigured(f"the decoder process does not start (exit status {child.wait()})")
    return child


def _serve() -> None:
    import cv2

    from models.media.decode.file import decode

    cv2.setNumThreads(1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_DECODE_MEMORY, MAX_DECODE_MEMORY))
    requests: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        for line in sys.stdin.buffer:
            requests.put(line)
        os._exit(0)  # The pipe closes with the parent, however it died.

    threading.Thread(target=listen, daemon=True).start()
    answer = READY
    while True:
        sys.stdout.buffer.write(answer)
        sys.stdout.buffer.flush()
        path, folder, limit_s = msgspec.json.decode(requests.get())
        answer = msgspec.json.encode(decode(Path(path), Path(folder), limit_s)) + b"\n"


if __name__ == "__main__":
    _serve()
