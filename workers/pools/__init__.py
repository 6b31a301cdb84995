"""One module for each reader in the topic table. Its `build(resources)` gives the reader's stage."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workers.resources import Resources
    from workers.runtime.stage import Stage


def build_stage(resources: Resources, name: str) -> Stage[Any]:
    stage: Stage[Any] = import_module(f"{__name__}.{name}").build(resources)
    return stage
