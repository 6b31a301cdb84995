import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from models.media.decode import sandbox
from models.media.decode.sandbox import Decoder
from streams.errors import Unavailable
from tests.media import encoded, scenery, video
from tests.support import ROOT


@pytest.fixture
def picture(tmp_path):
    path = tmp_path / "picture"
    path.write_bytes(encoded(scenery(0)))
    return path


def test_one_death_of_the_child_condemns_no_file(picture, tmp_path):
    with closing(Decoder()) as decoder:
        assert decoder.decode(picture, tmp_path).width == 320
        decoder.idle[0].kill()
        assert decoder.decode(picture, tmp_path).width == 320


def test_a_file_that_kills_the_child_every_time_is_given_up(picture, tmp_path, monkeypatch):
    def doomed():
        command = [sys.executable, "-c", "input()"]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    monkeypatch.setattr(sandbox, "_start", doomed)
    decoded = Decoder().decode(picture, tmp_path)
    assert "crashes" in decoded.error and not decoded.repeatable


def test_a_stuck_child_is_killed_and_replaced(picture, tmp_path):
    with closing(Decoder()) as decoder:
        decoder.decode(picture, tmp_path)
        stuck = decoder.idle[0]
        stuck.send_signal(signal.SIGSTOP)
        assert "out of time" in decoder.decode(picture, tmp_path, limit_s=0.1).error
        assert stuck.returncode == -signal.SIGKILL
        assert decoder.decode(picture, tmp_path).width == 320


def test_one_slow_file_does_not_hold_up_another(picture, tmp_path):
    with closing(Decoder()) as decoder, ThreadPoolExecutor(1) as thread:
        decoder.decode(picture, tmp_path)
        [slow] = decoder.idle
        slow.send_signal(signal.SIGSTOP)
        waiting = thread.submit(decoder.decode, picture, tmp_path)
        while decoder.idle:
            time.sleep(0.01)
        assert decoder.decode(picture, tmp_path).width == 320 and not waiting.done()
        slow.send_signal(signal.SIGCONT)
        assert waiting.result().width == 320 and len(decoder.idle) == 2


def test_the_child_dies_with_its_parent(picture, tmp_path):
    script = (
        "import os, pathlib; from models.media.decode.sandbox import Decoder; decoder = Decoder();"
        f"decoder.decode(pathlib.Path({str(picture)!r}), pathlib.Path({str(tmp_path)!r}));"
        "os.kill(os.getpid(), 9)"
    )
    # The child shares the pipe of standard error, so this returns only when both are gone.
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, timeout=120)
    assert done.returncode == -signal.SIGKILL and (tmp_path / "0.jpg").exists()


def test_the_child_needs_no_model_library():
    script = (
        "import sys, models.media.decode.file, models.media.decode.sandbox; sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    ("content", "output"),
    [
        (encoded(scenery(0)), "0.jpg"),
        (video([scenery(0)] * 5), "0.jpg"),
        (video([scenery(0)] * 5, sound=[[8000, -8000, 0, 0] * 1000]), "sound.npz"),
    ],
    ids=["still", "frame", "sound"],
)
def test_a_full_disk_is_an_outage_and_no_fault_of_the_file(tmp_path, content, output):
    (tmp_path / "original").write_bytes(content)
    (tmp_path / output).symlink_to("/dev/full")
    with closing(Decoder()) as decoder, pytest.raises(Unavailable, match="disk is full"):
        decoder.decode(tmp_path / "original", tmp_path)
