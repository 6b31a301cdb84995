"""Real servers for the tests, on loopback. Where one is missing, CI fails and a laptop skips."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import ROOT

POSTGRES_USER = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.

in_quick_test = False  # conftest.py sets this before each test.


def require(found, remedy):
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(remedy)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=180, what="the condition"):
    """The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


@contextmanager
def serving(command, port, ended_by=signal.SIGKILL, **options):
    """Run a server until the block ends, from the moment that it takes connections."""
    assert not in_quick_test, "`make test` needs no real server, so mark this test `slow`"
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)

        def listening():
            if server.poll() is not None:
                log.seek(0)
                pytest.fail(f"{command[0]} ended: {log.read().decode()[-2000:]}")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_until(listening, what=command[0])
            yield server
        finally:
            server.send_signal(ended_by)
            server.wait()


@contextmanager
def kafka_broker(folder, *properties, port=None):
    require(shutil.which("java") and (ROOT / ".kafka/jars").is_dir(), "needs Java and `make kafka-jars`")
    port = port or free_port()
    brief_life = os.environ | {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"}  # Too brief to optimise much.
    command = [ROOT / "deploy/kafka/start.sh", folder, port, free_port(), *properties]
    with serving(command, port, env=brief_life):
        yield f"127.0.0.1:{port}"


@contextmanager
def postgres_server(*options):
    with postgres_folder() as folder, postgres_in(folder, free_port(), *options) as url:
        yield url


@contextmanager
def postgres_folder():
    with tempfile.TemporaryDirectory() as folder:
        if POSTGRES_USER:
            shutil.chown(folder, POSTGRES_USER)
        setup = [_postgres_tool("initdb"), "-NA", "trust", "-U", "test", "-E", "UTF8", folder]
        subprocess.run(setup, check=True, capture_output=True, user=POSTGRES_USER, cwd=folder)
        yield folder


@contextmanager
def postgres_in(folder, port, *options):
    """It ends as in a crash, with no checkpoint, and takes its backends with it."""
    address = ["-h", "127.0.0.1", "-p", str(port)]
    command = [_postgres_tool("postgres"), "-F", "-D", folder, "-k", folder, *address, *options]
    with serving(command, port, signal.SIGQUIT, user=POSTGRES_USER, cwd=folder):
        ready = [_postgres_tool("pg_isready"), "-q", *address]
        wait_until(lambda: subprocess.run(ready).returncode == 0, what="PostgreSQL")
        yield f"postgresql+psycopg://test@127.0.0.1:{port}"


def _postgres_tool(name):
    search = os.pathsep.join([*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"]])
    initdb = require(shutil.which("initdb", path=search), "needs PostgreSQL's initdb")
    return Path(initdb).resolve().with_name(name)


@contextmanager
def s3_server(folder):
    """SeaweedFS with the bucket `test`. Gives the variables that lead a client to it."""
    search = os.pathsep.join([str(ROOT / ".tools/bin"), os.environ["PATH"]])
    weed = require(shutil.which("weed", path=search), "needs SeaweedFS's `weed`")
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    command = [
        weed,
        "server",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3",
        "-s3.port.iceberg=0",
    ]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=32"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-secret"}
    with serving(command, ports["s3.port"], cwd=folder, env=os.environ | keys):
        shell = [weed, "shell", f"-master=127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"]
        subprocess.run(
            shell, input=b"s3.bucket.create -name test\n", check=True, capture_output=True, timeout=120
        )
        endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        yield keys | {"AWS_ENDPOINT": endpoint, "AWS_ALLOW_HTTP": "true", "AWS_REGION": "us-east-1"}
