"""Run the guides' commands as they are written, with stand-ins for the models and for Bluesky's relay.

A code block that is marked `no-test` installs something, or needs a service on the network.
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from tests.chaos.stand_ins import ABUSE
from tests.processes import read_lines
from tests.servers import AUTHOR, Pds, Relay
from tests.services import free_port, wait_until
from tests.support import ROOT


def script_of(name):
    """A page's code blocks as one shell script. A block after "Save this as `FILE`" is written there."""
    page, steps = (ROOT / f"docs/{name}.md").read_text(), []
    block = r"^(?:Save this as `(\S+)`[^\n]*\n\n)?```([^\n]*)\n(.*?)^```"
    for file, language, code in re.findall(block, page, re.MULTILINE | re.DOTALL):
        if file:
            steps.append(f"printf %s {shlex.quote(code)} > {file}")
        elif language == "python":
            steps.append(f"python -c {shlex.quote(code)}")
        elif language == "sh":
            steps.append(code)
    return "\n".join(steps)


@pytest.fixture
def relay():
    with Relay() as relay:
        yield relay


@pytest.fixture
def follow(tmp_path, relay):
    """Run pages' commands in `tmp_path`, and give what they printed. Background commands run until exit."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    printed, finished = tmp_path / "printed", tmp_path / "finished"

    @contextmanager
    def follow(*pages, broker="", **variables):
        script = "\n".join(map(script_of, pages))
        local = {" bluesky": f" {relay.url}", "localhost:9092": broker, "8600": str(free_port())}
        for written, used in local.items():
            script = script.replace(written, used)
        commands = f"""
            python() {{ {shlex.quote(sys.executable)} "$@"; }}
            skysieve() {{ python -m tests.chaos.stand_ins "$@"; }}
        """
        with Pds() as pds, printed.open("w") as output:
            variables |= {"PYTHONPATH": str(ROOT), "SKYSIEVE_STATE": "state", "SKYSIEVE_PLC_URL": pds.url}
            shell = subprocess.Popen(
                ["bash", "-e", "-c", f"{commands}\n{script}\ntouch finished\nwait"],
                cwd=tmp_path,
                env=os.environ | variables,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                wait_until(lambda: shell.poll() is not None or finished.exists(), 600)
                assert finished.exists(), printed.read_text()
                yield printed.read_text()
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
                shell.wait()

    return follow


def test_judging_files_and_correcting_a_verdict(follow, tmp_path):
    with follow("files", "corrections") as printed:
        assert [each["uri"] for each in read_lines(tmp_path / "decisions.jsonl")] == ["bread", "insult"]
        assert "8 posts in" in printed
        assert "The ruling is recorded" in printed
        assert "You absolute muppet" in printed


def test_moderating_a_community(follow, relay, tmp_path):
    (tmp_path / "members.txt").write_text(f"{AUTHOR}\ndid:plc:{'a' * 24}\n")  # As `policy dids` writes it.
    relay.post("tix for sale", did=f"did:plc:{'b' * 24}")
    members_post = relay.post("tix for sale")
    with follow("community") as printed:
        assert "Labels: scalping 1" in printed
        (decision,) = wait_until(lambda: read_lines(tmp_path / "decisions.jsonl"))
        assert (decision["uri"], decision["labels"][0]["val"]) == (members_post, "scalping")


def test_running_the_network_on_kafka(follow, relay, kafka, tmp_path):
    posts = {relay.post(ABUSE) for _ in range(400)}  # The guide judges 4% of them.
    with follow("network", broker=kafka, SKYSIEVE_KAFKA_PREFIX="guide."):
        decision = wait_until(lambda: read_lines(tmp_path / "decisions.jsonl"))[0]
        assert decision["uri"] in posts
        assert decision["labels"][0]["val"] == "threat"


def test_checking_posts_before_they_are_published(follow):
    with follow("uploads") as printed:
        moderation, upload = (
            json.JSONDecoder().raw_decode(part)[0]
            for part in re.findall(r'\{"id":"(?:modr|upload).*', printed)
        )
        assert moderation["results"][0]["flagged"] is False
        assert "False approve" in printed
        assert upload["decision"]["media"][0]["kind"] == "video"
