"""The faults, and a seeded order of them."""

import signal
import time
from typing import NamedTuple

import psutil

from tests.chaos.cluster import SESSION_S
from tests.chaos.stand_ins import AFTER_SENDING, BEFORE_SENDING
from workers.pools.pipeline import POOLS

MOMENTS = {"before sending": BEFORE_SENDING, "after sending": AFTER_SENDING, "anywhere": signal.SIGSTOP}
SERVERS = ("broker", "database", "blob store", "firehose")
SCALED = ("risk", "actor", "trend", "ledger")
BATCH_WITHIN_S = 20


class Fault(NamedTuple):
    kind: str
    target: str
    moment: str = ""
    seconds: float = 0

    def __str__(self):
        return f"{self.kind} {self.target} {self.moment or f'for {self.seconds:.0f} s'}"

    def strike(self, cluster):
        {"kill": self._kill, "freeze": self._freeze, "scale": self._scale, "cut": self._cut}[self.kind](
            cluster
        )

    def _kill(self, cluster):
        self._stop(cluster.replicas[self.target][0].process)
        cluster.kill(self.target)
        cluster.start(self.target)

    def _freeze(self, cluster):
        """It wakes with a batch in hand that another replica has taken over."""
        self._stop(frozen := cluster.replicas[self.target][0].process)
        cluster.scale(self.target, 2)
        time.sleep(SESSION_S + self.seconds)
        frozen.send_signal(signal.SIGCONT)
        time.sleep(1)
        cluster.scale(self.target, 1)

    def _scale(self, cluster):
        cluster.scale(self.target, 4)
        time.sleep(self.seconds)
        cluster.scale(self.target, 1)

    def _cut(self, cluster):
        with cluster.servers[self.target].away():
            time.sleep(self.seconds)

    def _stop(self, process):
        process.send_signal(MOMENTS[self.moment])
        deadline = time.monotonic() + BATCH_WITHIN_S
        while psutil.Process(process.pid).status() != psutil.STATUS_STOPPED:
            if time.monotonic() > deadline:
                print("    no batch came, so it is stopped where it is", flush=True)
                process.send_signal(signal.SIGSTOP)
            time.sleep(0.05)


class Burst(NamedTuple):
    """A fault that comes from the network's authors. `Trial` has a method for each kind."""

    kind: str
    count: int
    target = "ingest"

    def __str__(self):
        return f"{self.kind.replace('_', ' ')}: {self.count:,}"


def all_faults(rng):
    faults = [
        *[Burst("edits", 300), Burst("false_deletions", 50)] * 2,
        Burst("media_flood", 3000),
        *(Fault("kill", pool, moment) for pool in POOLS for moment in MOMENTS),
        *(Fault("kill", pool, rng.choice(list(MOMENTS))) for pool in POOLS),
        *(Fault("freeze", pool, rng.choice(list(MOMENTS)), 1) for pool in POOLS),
        *(Fault("freeze", pool, moment, 1) for pool in ("actor", "ledger") for moment in list(MOMENTS)[:2]),
        *(Fault("scale", pool, seconds=rng.uniform(2, 5)) for pool in (*SCALED, "decode")),
        # The longest outlasts a client's own patience.
        *(Fault("cut", server, seconds=seconds) for server in SERVERS for seconds in (1, rng.uniform(3, 9))),
        *(Fault("cut", server, seconds=35) for server in SERVERS),
    ]
    return rng.sample(faults, len(faults))


def one_of_each(rng):
    faults = [
        Burst("edits", 40),
        Burst("false_deletions", 10),
        Burst("media_flood", 100),
        Fault("kill", "ingest", "before sending"),
        Fault("kill", "risk", "before sending"),
        Fault("kill", "ledger", "before sending"),
        Fault("freeze", "actor", "before sending"),
        Fault("scale", "ledger", seconds=1),
        *(Fault("cut", server, seconds=1) for server in SERVERS),
    ]
    return rng.sample(faults, len(faults))
