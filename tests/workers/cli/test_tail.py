import asyncio
import json
import os
import subprocess
import sys

import pytest

from streams.errors import Misconfigured
from streams.events import Label
from streams.topics import JUSTIFICATIONS, LABELS, Message
from tests.support import make_resources
from workers.admin.tail import Tail
from workers.runtime.shutdown import Stop


def labels(numbers):
    fields = {"cid": "c", "val": "rude", "time": "", "decision": "d" * 100}
    return [
        LABELS.message(Label(id=str(n), uri=f"post-{n // 2}", neg=bool(n % 2), revision=n, **fields))
        for n in numbers
    ]


async def read_to_end(bus, name=None, topic="labels", meanwhile=lambda: None):
    lines = []

    def write(some):
        lines.extend(some)
        meanwhile()

    await asyncio.wait_for(Tail(topic, name, write).run(bus, Stop(), until_end=True), 120)
    return sorted(int(json.loads(line)["id"]) for line in lines)


async def test_a_name_resumes_and_no_name_starts_from_the_oldest(on_each_bus):
    async with make_resources(**on_each_bus).open_bus() as bus:
        assert await read_to_end(bus, "x") == []
        await bus.send(labels(range(1500)))
        assert await read_to_end(bus, "x") == list(range(1500))
        await bus.send(labels(range(1500, 1503)))
        assert await read_to_end(bus, "x") == [1500, 1501, 1502]
        assert await read_to_end(bus, "x") == []
        assert await read_to_end(bus) == await read_to_end(bus) == list(range(1503))
        assert (await bus.lag())["trend"] == 1503


async def test_the_end_is_reached_though_the_last_event_is_erased_meanwhile(tmp_path):
    loop = asyncio.get_running_loop()
    async with make_resources(state=tmp_path).open_bus() as bus:
        await bus.send([Message(JUSTIFICATIONS.name, str(n), b'{"id": %d}' % n) for n in range(1001)])

        def erase():
            asyncio.run_coroutine_threadsafe(bus.send([JUSTIFICATIONS.erasure("1000")]), loop).result()

        assert await read_to_end(bus, None, "justifications", erase) == list(range(1000))


@pytest.mark.parametrize(("topic", "name"), [("verdicts", None), ("labels", "../x"), ("labels", "")])
def test_a_wrong_topic_or_name_is_refused(topic, name):
    with pytest.raises(Misconfigured):
        Tail(topic, name, print)


@pytest.mark.slow
async def test_killed_in_a_batch_or_left_by_its_reader_it_misses_nothing(on_each_bus):
    """It is killed while it waits to write to a full pipe."""
    variables = os.environ | {f"SKYSIEVE_{name.upper()}": str(value) for name, value in on_each_bus.items()}

    def start(*options, stdout=subprocess.PIPE):
        command = [sys.executable, "-m", "workers", "tail", "labels", "--name", "x", *options]
        return subprocess.Popen(command, stdout=stdout, env=variables)

    async with make_resources(**on_each_bus).open_bus() as bus:
        await bus.send(labels(range(1200)))
        with start() as killed:
            lines = [killed.stdout.readline() for _ in range(1200)]
            await bus.send(labels(range(1200, 4000)))
            lines.append(killed.stdout.readline())
            killed.kill()
            lines += killed.stdout.readlines()
    assert len(lines) < 4000
    reading, writing = os.pipe()
    os.close(reading)
    assert start(stdout=writing).wait() == 0
    os.close(writing)
    with start("--until-end") as resumed:
        lines += resumed.stdout.readlines()
    assert resumed.returncode == 0
    assert {int(json.loads(line)["id"]) for line in lines} == set(range(4000))
