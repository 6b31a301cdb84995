"""The short version of `make chaos`."""

import random
import shutil

import pytest

from tests.chaos.faults import Fault, one_of_each
from tests.chaos.trial import trial
from tests.services import require


@pytest.mark.slow
async def test_faults_lose_nothing_unless_commits_come_before_outputs(tmp_path):
    require(shutil.which("kcat"), "needs kcat")
    rng = random.Random(0)
    async with trial(tmp_path, rng, 3000) as running:
        await running.endure(one_of_each(rng), 3000)
        assert await running.verdict() == set()

        running.cluster.hasty = True
        running.cluster.scale("risk", 0)
        running.cluster.scale("risk", 1)
        await running.endure([Fault("kill", "risk", "before sending")], 500)
        assert "no post is lost" in await running.verdict()
