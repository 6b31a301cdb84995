"""Time limits for calls to Kafka, and the translation of its errors into ours."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import errors

from streams.errors import Misconfigured, Unavailable

CALL_TIMEOUT_S = 30  # An idempotent producer, and a commit, would otherwise retry for ever.
STOP_TIMEOUT_S = 5
REFUSED = (
    errors.AuthenticationFailedError,
    errors.SaslAuthenticationFailed,
    errors.UnsupportedSaslMechanismError,
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
)


@asynccontextmanager
async def translating_errors(timeout_s: float | None = CALL_TIMEOUT_S) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(timeout_s):
            yield
    except REFUSED as error:
        raise Misconfigured(f"Kafka refused us: {error}") from error
    except (errors.KafkaError, OSError) as error:
        raise Unavailable(f"Kafka: {str(error) or 'no answer'}") from error


async def close_client(stop: Any) -> None:
    """Close a client. Every send has been acknowledged, so an unreachable broker gets little time."""
    with suppress(Unavailable, Misconfigured):
        async with translating_errors(STOP_TIMEOUT_S):
            await stop()
