"""The composition root: it turns the settings into stores, a registry and models, each opened on first use.

Only commands and the functions that build stages and services see it. All other code is given what it uses.
"""

from __future__ import annotations

import os
import ssl
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from typing import TYPE_CHECKING

from models.policy import Policy, read_policy
from streams.errors import Misconfigured
from streams.ledger.archive import Archive
from streams.ledger.writer import LedgerWriter
from streams.storage.blobs import BlobStore
from streams.storage.database import Database
from streams.storage.kv import VersionedKV
from workers.resources.models import Models
from workers.settings import Settings

if TYPE_CHECKING:
    from streams.bus import Bus
    from workers.registry.snapshot import Registry, Snapshot
    from workers.runtime.monitor import Monitor


class Resources:
    def __init__(self, settings: Settings, models: Models | None = None) -> None:
        self.settings = settings
        self.models = models or Models(settings)
        self.policy_file = read_policy(settings.policy)
        try:
            settings.state.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds people's posts.
        except OSError as error:
            raise Misconfigured(f"state folder {settings.state}: {error.strerror}") from error
        if not os.access(settings.state, os.W_OK):
            raise Misconfigured(f"state folder {settings.state} cannot be written")

    @cached_property
    def blobs(self) -> BlobStore:
        return BlobStore(self.settings.blobs or self.settings.state / "blobs")

    @cached_property
    def database(self) -> Database:
        url = self.settings.database
        return Database(url.get_secret_value() if url else self.settings.state / "ledger.sqlite")

    @property
    def archive(self) -> Archive:
        return Archive(self.database)

    @property
    def ledger(self) -> LedgerWriter:
        archive_s, media_s = self.settings.archive_s, self.settings.media_s
        return LedgerWriter(self.database, archive_s, media_s, self.blobs, self.workers_policy)

    @property
    def kv(self) -> VersionedKV:
        return VersionedKV(self.database)

    @cached_property
    def registry(self) -> Registry:
        from workers.registry.snapshot import Registry  # It imports NumPy, which quick commands do without.

        return Registry(
            self.kv, self.policy_file.policy, self.settings.heads, evaluating=self.models.evaluating
        )

    def snapshot(self) -> Snapshot:
        return self.registry.snapshot()

    @property
    def policy(self) -> Policy:
        """The policy in force, which `skysieve policy apply` may change at any time."""
        return self.snapshot().policy

    def workers_policy(self) -> Policy:
        """The policy in force or, with none applied and none given, the one that the workers started with."""
        return (not self.settings.policy and self.registry.policies.of_the_workers()) or self.policy

    def keep_policy(self) -> None:
        """Call this before judging, so that the policy of every decision can be read again."""
        self.registry.policies.start_with(self.policy_file, chosen=bool(self.settings.policy))

    def monitor(self) -> Monitor:
        from workers.runtime.monitor import Monitor

        return Monitor(self.settings, lambda: self.database)

    def open_bus(self, *, read_only: bool = False) -> AbstractAsyncContextManager[Bus]:
        settings = self.settings
        if not settings.kafka:
            from streams.bus.embedded import EmbeddedBus

            return EmbeddedBus(settings.state)

        from streams.bus.kafka import Cluster, KafkaBus

        password = settings.kafka_password.get_secret_value() if settings.kafka_password else None
        if bool(settings.kafka_user) != bool(password):
            raise Misconfigured("the settings kafka_user and kafka_password go together")
        cluster = Cluster(
            brokers=settings.kafka,
            prefix=settings.kafka_prefix,
            tls=_kafka_tls(settings),
            sasl=settings.kafka_sasl,
            user=settings.kafka_user,
            password=password,
            session_s=settings.kafka_session_s,
        )
        return KafkaBus(cluster, read_only=read_only)


def _kafka_tls(settings: Settings) -> ssl.SSLContext | None:
    if not (settings.kafka_tls or settings.kafka_ca or settings.kafka_cert):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca)
        if settings.kafka_cert:
            context.load_cert_chain(settings.kafka_cert)
    except OSError as error:
        raise Misconfigured(f"setting kafka_ca or kafka_cert: {error}") from error
    return context
