"""Checking the service token with which a user's PDS signs a call on the user's behalf."""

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

from streams.atproto.syntax import DID
from streams.labeler.directory import Directory, Unresolved
from streams.labeler.keys import compact_signature
from streams.labeler.reports import TooMany

SKEW_S = 60
LONGEST_LIFE_S = 3600  # A PDS grants no more. Used tokens are remembered for far longer.
KEY_TTL_S = 300
LOOKUPS_A_SECOND = 10  # Anyone can cause one, and the PLC directory limits our address.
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


class Tokens:
    """The caller has to refuse a `jti` that it has seen."""

    def __init__(self, did: str, directory: Directory) -> None:
        self._audiences, self._directory = (did, f"{did}#atproto_labeler"), directory
        self._keys: dict[str, tuple[float, str | None]] = {}  # Oldest first.
        self._lookups = deque([0.0] * LOOKUPS_A_SECOND, LOOKUPS_A_SECOND)

    async def verify(self, token: str, method: str) -> Claims:
        try:
            payload, signed, fields, signature = parse_jwt(token)
            alg, claims = msgspec.convert(fields, _Header).alg, msgspec.json.decode(payload, type=Claims)
        except (TokenDecodeError, ValueError, RecursionError):
            raise BadToken("BadJwt", "this is not a service token") from None
        now = time.time()
        if claims.exp <= now:
            raise BadToken("JwtExpired", "the token has expired")
        if max(claims.iat, claims.nbf, claims.exp - LONGEST_LIFE_S) > now + SKEW_S:
            raise BadToken("BadJwt", "the token is not valid yet, or for too long")
        if claims.aud not in self._audiences:
            raise BadToken("BadJwtAudience", "the token is for another service")
        if claims.lxm != method:
            raise BadToken("BadJwtLexiconMethod", f"the token is not for {method}")
        known_at, key = self._keys.get(claims.iss, (0.0, None))
        if now < known_at + KEY_TTL_S and _signs(key, alg, signed, signature):
            return claims
        if _signs(await self._look_up(claims.iss, now), alg, signed, signature):
            return claims
        raise BadToken("BadJwtSignature", "the token was not signed by its issuer")

    async def _look_up(self, did: str, now: float) -> str | None:
        if now < self._lookups[0] + 1:
            raise TooMany
        self._lookups.append(now)
        try:
            key = (await self._directory.identity(did)).signing_key
        except Unresolved:  # Its message would tell a stranger what this machine can reach.
            raise BadToken("BadJwtIss", "the token's issuer cannot be resolved") from None
        self._keys.pop(did, None)
        self._keys[did] = now, key
        if len(self._keys) > KEY_TTL_S * LOOKUPS_A_SECOND:
            del self._keys[next(iter(self._keys))]
        return key


def _signs(key: str | None, alg: str, signed: bytes, signature: bytes) -> bool:
    """Bluesky's servers accept either `s` in a token, though not in a label."""
    r, s = int.from_bytes(signature[:32]), int.from_bytes(signature[32:])
    if not key or len(signature) != 64 or s >= ORDERS[alg]:
        return False
    try:
        fits = parse_did_key(key).jwt_alg == alg
        return bool(fits and verify_signature(key, signed, compact_signature(r, s, ORDERS[alg])))
    except (ValueError, AtProtocolError):
        return False
