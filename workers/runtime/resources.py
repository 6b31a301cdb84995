"""What the pools of one process share, each opened when first used."""

from __future__ import annotations

import shutil
import ssl
import threading
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from models.chat import ChatModel
from models.policy import Policy, read_policy
from streams.errors import Misconfigured
from streams.ledger.archive import Archive
from streams.storage.blobs import BlobStore
from streams.storage.database import Database
from streams.storage.kv import VersionedKV
from workers.registry.policies import Policies
from workers.registry.shedding import Shedding
from workers.settings import Settings

if TYPE_CHECKING:
    from streams.bus import Bus

GPU_MODEL = "Qwen/Qwen3-VL-8B-Instruct"
CPU_CAPTIONER = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


class Resources:
    def __init__(self, settings: Settings, *, evaluating: bool = False) -> None:
        self.settings = settings
        self.evaluating = evaluating  # Lets a judge that fails its exam be measured.
        self.policy_file = read_policy(settings.policy)
        self.pinned_policy: Policy | None = None  # A candidate on trial.
        try:
            settings.state.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds people's posts.
        except OSError as error:
            raise Misconfigured(f"state folder {settings.state}: {error.strerror}") from error
        self._chats: dict[str, ChatModel] = {}
        self._loading = threading.Lock()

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
    def kv(self) -> VersionedKV:
        return VersionedKV(self.database)

    @cached_property
    def policies(self) -> Policies:
        return Policies(self.kv)

    @property
    def policy(self) -> Policy:
        """The one in force, which `skysieve policy apply` may change at any time."""
        return self.pinned_policy or self.policies.applied() or self.policy_file.policy

    def workers_policy(self) -> Policy:
        """The one in force. With none applied and none given, that which the workers were started with."""
        return (not self.settings.policy and self.policies.of_the_workers()) or self.policy

    def keep_policy(self) -> None:
        """Call before judging, so that every decision's policy can be read again."""
        if not self.pinned_policy:
            self.policies.start_with(self.policy_file, chosen=bool(self.settings.policy))

    @cached_property
    def shedding(self) -> Shedding:
        return Shedding(self.kv)

    @cached_property
    def profile(self) -> Literal["cpu", "gpu", "endpoint"]:
        if self.settings.profile == "endpoint" and not self.settings.endpoint:
            raise Misconfigured("the endpoint profile needs the setting endpoint")
        return self.settings.profile or (
            "endpoint" if self.settings.endpoint else "gpu" if _has_gpu() else "cpu"
        )

    @property
    def model_name(self) -> str:
        """The generative judge. An endpoint that serves only one model need not be told which."""
        return self.settings.model or (self.chat("").name if self.profile == "endpoint" else GPU_MODEL)

    @property
    def captioner_name(self) -> str:
        return self.settings.caption_model or (CPU_CAPTIONER if self.profile == "cpu" else self.model_name)

    @property
    def captioner(self) -> ChatModel:
        return self.chat(self.captioner_name)

    def chat(self, name: str) -> ChatModel:
        """A generative model, loaded once however many pools use it."""
        with self._loading:
            if name not in self._chats:
                self._chats[name] = self._load(name)
            return self._chats[name]

    def open_bus(self) -> AbstractAsyncContextManager[Bus]:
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
        return KafkaBus(cluster)

    def _load(self, name: str) -> ChatModel:
        if self.profile == "endpoint" and (url := self.settings.endpoint):
            from models.endpoint import Endpoint

            key = self.settings.endpoint_key
            return Endpoint(url, name, key.get_secret_value() if key else None)

        from models.engine.load import load_model

        return load_model(name)


def _has_gpu() -> bool:
    if not shutil.which("nvidia-smi"):  # Spares a machine without a driver the import of torch.
        return False
    import torch

    return torch.cuda.is_available()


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
