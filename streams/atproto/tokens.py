"""Verifies the service token (a JWT) with which a user's PDS signs a call on the user's behalf."""

import time
from collections import deque
from typing import Annotated, Literal

import msgspec
from atproto_core.exceptions import AtProtocolError
from atproto_crypto.consts import P256_CURVE_ORDER, SECP256K1_CURVE_ORDER
from atproto_crypto.did import parse_did_key
from atproto_crypto.verify import verify_signature
from atproto_server.auth.jwt import parse_jwt
from atproto_server.exceptions import TokenDecodeError
from cachetools import TTLCache

from streams.atproto.client import NetworkClient
from streams.atproto.http import FetchError, TryLater
from streams.atproto.label_codec import compact_signature
from streams.atproto.syntax import DID

SKEW_S = 60
MAX_LIFETIME_S = 3600  # A PDS grants no more. Used tokens are remembered for far longer.
KEY_TTL_S = 300
LOOKUPS_PER_S = 10  # Anyone can cause a lookup, and the PLC directory rate-limits us.
ORDERS = {"ES256K": SECP256K1_CURVE_ORDER, "ES256": P256_CURVE_ORDER}


class BadToken(Exception):
    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


class _Header(msgspec.Struct):
    alg: Literal["ES256K", "ES256"]
    typ: Literal["JWT"] = "JWT"  # Others, such as `at+jwt`, are tokens for other purposes.


class Claims(msgspec.Struct):
    iss: Annotated[str, msgspec.Meta(pattern=rf"(?a)^{DID.pattern}\Z")]
    aud: str
    exp: float
    jti: Annotated[str, msgspec.Meta(min_length=1)]
    lxm: str | None = None
    iat: float = 0
    nbf: float = 0


class TokenVerifier:
    """It does not detect replays: the caller has to refuse a `jti` that it has seen."""

    def __init__(self, did: str, client: NetworkClient) -> None:
        self._audiences, self._client = (did, f"{did}#atproto_labeler"), client
        self._keys: TTLCache[str, str | None] = TTLCache(KEY_TTL_S * LOOKUPS_PER_S, KEY_TTL_S)
        self._lookups = deque([0.0] * LOOKUPS_PER_S, LOOKUPS_PER_S)

    async def verify(self, token: str, method: str) -> Claims:
        try:
            payload, signed, fields, signature = parse_jwt(token)
            alg, claims = msgspec.convert(fields, _Header).alg, msgspec.json.decode(payload, type=Claims)
        except (TokenDecodeError, ValueError, RecursionError):
            raise BadToken("BadJwt", "this is not a service token") from None
        now = time.time()
        if claims.exp <= now:
            raise BadToken("JwtExpired", "the token has expired")
        if max(claims.iat, claims.nbf, claims.exp - MAX_LIFETIME_S) > now + SKEW_S:
            raise BadToken("BadJwt", "the token is not valid yet, or for too long")
        if claims.aud not in self._audiences:
            raise BadToken("BadJwtAudience", "the token is for another service")
        if claims.lxm != method:
            raise BadToken("BadJwtLexiconMethod", f"the token is not for {method}")
        if not _signs(self._keys.get(claims.iss), alg, signed, signature):  # The key may have changed.
            key = self._keys[claims.iss] = await self._look_up_key(claims.iss, now)
            if not _signs(key, alg, signed, signature):
                raise BadToken("BadJwtSignature", "the token was not signed by its issuer")
        return claims

    async def _look_up_key(self, did: str, now: float) -> str | None:
        if now < self._lookups[0] + 1:
            raise TryLater("too many DIDs are being looked up", 1)
        self._lookups.append(now)
        try:
            return (await self._client.identity(did)).signing_key
        except FetchError:  # Its message would tell a stranger what this machine can reach.
            raise BadToken("BadJwtIss", "the token's issuer cannot be resolved") from None


def _signs(key: str | None, alg: str, signed: bytes, signature: bytes) -> bool:
    """Bluesky's servers accept a high `s` in a token's signature, though not in a label's."""
    r, s = int.from_bytes(signature[:32]), int.from_bytes(signature[32:])
    if not key or len(signature) != 64 or s >= ORDERS[alg]:
        return False
    try:
        fits = parse_did_key(key).jwt_alg == alg
        return bool(fits and verify_signature(key, signed, compact_signature(r, s, ORDERS[alg])))
    except (ValueError, AtProtocolError):
        return False
