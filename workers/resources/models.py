"""The models that the settings ask for. Tests and benchmarks pass a subclass with models of their own.

Model libraries are imported inside the methods, so that a process loads only what its pools use.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from platformdirs import user_cache_path

from models.chat import ChatModel
from models.gpu import has_gpu
from streams.errors import Misconfigured
from workers.settings import Settings

if TYPE_CHECKING:
    from models.heads.risk import RiskFilter
    from models.judges.base import Judge
    from models.judges.precedents import Precedents
    from models.media.reader import MediaReader
    from workers.registry.snapshot import Snapshot

GPU_MODEL = "Qwen/Qwen3-VL-8B-Instruct"
CPU_CAPTIONER = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"

T = TypeVar("T")


class Models:
    """Each model is loaded once for all threads, and again only when its policy or heads change."""

    def __init__(self, settings: Settings, *, evaluating: bool = False) -> None:
        """With `evaluating`, a judge that fails its start-up check can still be measured."""
        self.settings, self.evaluating = settings, evaluating
        self._loaded: dict[str, tuple[Hashable, Any]] = {}
        self._locks: dict[str, threading.Lock] = {}

    @cached_property
    def profile(self) -> Literal["cpu", "gpu", "endpoint"]:
        if self.settings.profile == "endpoint" and not self.settings.endpoint:
            raise Misconfigured("the endpoint profile needs the setting endpoint")
        return self.settings.profile or (
            "endpoint" if self.settings.endpoint else "gpu" if has_gpu() else "cpu"
        )

    @property
    def judge_kind(self) -> str:
        return self.settings.judge or ("classifier" if self.profile == "cpu" else "lite")

    @property
    def actor_sees(self) -> bool:
        """Whether the judge looks at pictures itself, and not only at what was read from them."""
        return self.judge_kind != "classifier"

    @property
    def model_name(self) -> str:
        """The generative judge. An endpoint that serves only one model need not be told which."""
        return self.settings.model or (self.chat("").name if self.profile == "endpoint" else GPU_MODEL)

    @property
    def captioner_name(self) -> str:
        return self.settings.caption_model or (CPU_CAPTIONER if self.profile == "cpu" else self.model_name)

    @property
    def captions(self) -> str:
        """With `media_hours=0`, a file is gone before its post could come back for a caption."""
        can_wait = self.profile == "cpu" and self.settings.media_hours > 0
        return self.settings.captions or ("flagged" if can_wait else "all")

    @property
    def media_models(self) -> dict[str, str]:
        from models.media.model_names import model_names

        return model_names(self.profile, self.captioner_name)

    def chat(self, name: str) -> ChatModel:
        return self._once(f"chat {name}", None, lambda: self._load_chat(name))

    def risk_filter(self, now: Snapshot) -> RiskFilter:
        from models.heads.risk import RiskFilter

        return self._once(
            "filter",
            (now.policy.for_models.version, now.heads),
            lambda: RiskFilter(now.policy.for_models, now.heads()["filter"], actor_sees=self.actor_sees),
        )

    def judge(self, now: Snapshot, precedents: Precedents) -> Judge:
        from workers.resources.judges import build_judge

        def build() -> Judge:
            return build_judge(
                self.judge_kind,
                now,
                lambda: self.chat(self.model_name),
                precedents,
                self.settings.detail,
                evaluating=self.evaluating,
            )

        if self.judge_kind == "llama-guard" and self.profile != "endpoint":
            raise Misconfigured("setting judge: llama-guard needs an endpoint")
        return self._once("judge", (now.policy.for_models.version, self.actor_sees or now.heads), build)

    def media_reader(self, now: Snapshot) -> MediaReader:
        from models.media.reader import MediaReader

        def build() -> MediaReader:
            captioner, cache = partial(self.chat, self.captioner_name), user_cache_path("skysieve")
            # The cpu profile's own captioner can wait for the first flagged post. Any other is checked now.
            if self.captions == "all" or self.captioner_name != CPU_CAPTIONER:
                captioner()
            return MediaReader(
                self.media_models, captioner, now.policy.for_models, cache, small=self.profile == "cpu"
            )

        return self._once("media", now.policy.for_models.version, build)

    def _load_chat(self, name: str) -> ChatModel:
        if self.profile == "endpoint" and (url := self.settings.endpoint):
            from models.endpoint import Endpoint

            key = self.settings.endpoint_key
            return Endpoint(url, name, key.get_secret_value() if key else None)

        from models.device import require_gpu
        from models.engine.load import load_model

        if self.profile == "gpu":
            require_gpu()
        return load_model(name)

    def _once(self, name: str, version: Hashable, load: Callable[[], T]) -> T:
        with self._locks.setdefault(name, threading.Lock()):
            if name not in self._loaded or self._loaded[name][0] != version:
                self._loaded.pop(name, None)  # The old model makes room for the new one.
                self._loaded[name] = version, load()
            model: T = self._loaded[name][1]
            return model
