"""Break a cluster on purpose. Exits 0 only if the checker finds nothing. See docs/architecture.md."""

import argparse
import asyncio
import logging
import os
import random
import sys
import tempfile
from pathlib import Path

from tests.chaos.faults import all_faults, one_of_each
from tests.chaos.trial import trial
from workers.runtime.logs import configure_logs


async def main(seed, short, commit_first):
    rng = random.Random(seed)
    faults, posts = (one_of_each(rng), 4000) if short else (all_faults(rng), 100_000)
    with tempfile.TemporaryDirectory() as folder:
        async with trial(Path(folder), rng, posts, hasty=commit_first) as running:
            await running.endure(faults, posts)
            return bool(await running.verdict())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--short", action="store_true", help="4,000 posts, and one fault of each kind")
    parser.add_argument("--commit-first", action="store_true", help="commit before sending, which must fail")
    os.environ["CI"] = "true"  # A server that is missing is a failure.
    configure_logs(logging.ERROR)
    sys.exit(asyncio.run(main(**vars(parser.parse_args()))))
