"""Real servers and pool processes on loopback, each of which can be taken away."""

import os
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from unittest.mock import patch

from tests.chaos.checker import STRIKES
from tests.processes import QuickSkysieve
from tests.servers import Pds, Relay
from tests.services import free_port, kafka_broker, postgres_folder, postgres_in, s3_server
from workers.pools.pipeline import POOLS

SESSION_S = 3


class Hasty(QuickSkysieve):
    module = "tests.chaos.hasty"


class Restartable:
    def __init__(self, serve):
        self._serve, self._running = serve, ExitStack()

    def __enter__(self):
        self.address = self._running.enter_context(self._serve())
        return self

    def __exit__(self, *_):
        self._running.close()

    @contextmanager
    def away(self):
        self.__exit__()
        yield
        self.__enter__()


@contextmanager
def cable(port, target):
    """Carry TCP from one loopback port to another. At the end every connection is cut where it stands."""
    ends = []

    def carry(source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            while True:
                pair = listener.accept()[0], socket.create_connection(("127.0.0.1", target))
                ends.extend(pair)
                for way in (pair, pair[::-1]):
                    threading.Thread(target=carry, args=way, daemon=True).start()

    with socket.create_server(("127.0.0.1", port)) as listener:
        (acceptor := threading.Thread(target=accept, daemon=True)).start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            acceptor.join()
            for end in ends:
                with end, suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)


class Cluster(ExitStack):
    def __init__(self, folder, hasty=False):
        super().__init__()
        self.hasty, self.replicas, self._folder = hasty, {pool: [] for pool in POOLS}, folder

    def open(self):
        enter, folder = self.enter_context, self._folder
        self.relay, self.pds = enter(Relay()), enter(Pds())
        (folder / "s3").mkdir()
        variables = enter(s3_server(folder / "s3"))
        s3_port = int(variables["AWS_ENDPOINT"].rpartition(":")[2])
        self.servers = {
            "broker": enter(Restartable(partial(kafka_broker, folder / "kafka", port=lasting_port()))),
            "database": enter(Restartable(partial(postgres_in, enter(postgres_folder()), lasting_port()))),
            "blob store": enter(Restartable(partial(cable, lasting_port(), s3_port))),
            "firehose": enter(Restartable(partial(cable, lasting_port(), self.relay.port))),
        }
        endpoint = {"AWS_ENDPOINT": f"http://{self.servers['blob store'].address}"}
        enter(patch.dict(os.environ, variables | endpoint, OMP_NUM_THREADS="1"))
        rules = [
            f"labels.{val}.strikes = {{ posts = {posts}, days = 1, label_days = 1 }}"
            for val, posts in STRIKES.items()
        ]
        (folder / "policy.toml").write_text("\n".join(['extends = "default"', *rules]))
        self.settings = {
            "policy": folder / "policy.toml",
            "state": folder / "state",
            "kafka": self.servers["broker"].address,
            "kafka_session_s": SESSION_S,
            "database": self.servers["database"].address + "/postgres",
            "blobs": "s3://test/blobs",
            "plc_url": self.pds.url,
            "allow_loopback": True,
            "profile": "cpu",
        }
        for pool in POOLS:
            self.start(pool)

    def start(self, pool):
        source = [f"ws://{self.servers['firehose'].address}"] * (pool == "ingest")
        replica = (Hasty if self.hasty else QuickSkysieve)("worker", pool, *source, **self.settings)
        self.replicas[pool].append(self.enter_context(replica))

    def wait_for(self, pool):
        sign = '"source_connected"' if pool == "ingest" else f'"pool":"{pool}","event":"ready"'
        for replica in self.replicas[pool]:
            replica.until(lambda replica=replica: sign in replica.stderr)

    def kill(self, pool):
        self.replicas[pool].pop(0).kill()

    def scale(self, pool, count):
        """Those that leave are asked to, and must do so cleanly."""
        while len(self.replicas[pool]) < count:
            self.start(pool)
        leaving, self.replicas[pool] = self.replicas[pool][count:], self.replicas[pool][:count]
        for replica in leaving:
            replica.process.terminate()
        for replica in leaving:
            replica.finish()
        self.wait_for(pool)

    def assert_running(self):
        """Nothing restarts a pool that ends by itself: none should."""
        for replica in [replica for replicas in list(self.replicas.values()) for replica in replicas]:
            assert replica.process.poll() is None, replica.stderr[-5000:]


def lasting_port():
    """Below those that the system hands out, so that no connection takes it while its server is away."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", 10_000 + free_port() % 20_000)) as server:
            return server.getsockname()[1]
