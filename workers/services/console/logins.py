"""Reviewers, their passwords, and who is logged in. All is in the database, so replicas agree."""

import hashlib
import hmac
import re
import secrets
import threading
import time

import sqlalchemy as sa

from streams.errors import Misconfigured
from streams.storage.database import Database, upsert
from streams.storage.schema import logins, reviewers

FIRST = "reviewer"
LOGIN_S = 12 * 3600

_hashing = threading.Lock()  # One hash at a time limits both the rate of guesses and scrypt's memory.


def new_token() -> str:
    return secrets.token_urlsafe(32)


class Logins:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._checked: dict[str, tuple[str, float]] = {}  # The name and expiry of each login in use.

    def names(self) -> list[str]:
        with self._database.read() as connection:
            return sorted(connection.scalars(sa.select(reviewers.c.name)))

    def start(self, password: str | None) -> str | None:
        """Make sure that someone can log in. Give the first reviewer's password if it had to be made up."""
        if password and not self._is_password(FIRST, password):
            self.add(FIRST, password)
        with self._database.write(["reviewers"]) as connection:
            return (
                None if connection.scalar(sa.select(reviewers.c.name).limit(1)) else _set(connection, FIRST)
            )

    def add(self, name: str, password: str | None = None) -> str:
        """Give the password. An existing reviewer gets a new one, and is logged out."""
        if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
            raise Misconfigured(f"reviewer {name!r}: use up to 64 letters, digits, dots, dashes and @")
        with self._database.write(["reviewers"]) as connection:
            return _set(connection, name.lower(), password)

    def remove(self, name: str) -> None:
        with self._database.write(["reviewers"]) as connection:
            if not connection.execute(reviewers.delete().where(reviewers.c.name == name.lower())).rowcount:
                raise Misconfigured(f"there is no reviewer {name!r}; `skysieve reviewers list` shows them")
            connection.execute(logins.delete().where(logins.c.reviewer == name.lower()))

    def log_in(self, name: str, password: str) -> str | None:
        """Give a token, if the password is right."""
        name, token, now = name.strip().lower(), new_token(), time.time()
        if not self._is_password(name, password):
            return None
        with self._database.write() as connection:
            connection.execute(logins.delete().where(logins.c.until < now))
            connection.execute(
                logins.insert(), {"token": _key(token), "reviewer": name, "until": now + LOGIN_S}
            )
        return token

    def log_out(self, token: str) -> None:
        self._checked.pop(_key(token), None)
        with self._database.write() as connection:
            connection.execute(logins.delete().where(logins.c.token == _key(token)))

    def reviewer(self, token: str) -> str | None:
        key = _key(token)
        if rows := self._database.rows(sa.select(logins.c.reviewer, logins.c.until).filter_by(token=key)):
            self._checked[key] = tuple(rows[0])
        else:
            self._checked.pop(key, None)
        return self.last_known(token)

    def last_known(self, token: str) -> str | None:
        """Whose login this was at this replica's last check, unless it has expired. Needs no database."""
        name, until = self._checked.get(_key(token), (None, 0))
        return name if until > time.time() else None

    def _is_password(self, name: str, password: str) -> bool:
        """Takes as long for an unknown name, so that timing does not reveal which names exist."""
        with self._database.read() as connection:
            known = connection.execute(reviewers.select().where(reviewers.c.name == name)).first()
        salt, right = (known.salt, known.hash) if known else (b"", b"")
        return hmac.compare_digest(_hash(password, salt), right)


def _set(connection: sa.Connection, name: str, password: str | None = None) -> str:
    password, salt = password or "-".join(secrets.token_hex(3) for _ in range(4)), secrets.token_bytes(16)
    upsert(connection, reviewers, [{"name": name, "salt": salt, "hash": _hash(password, salt)}])
    connection.execute(logins.delete().where(logins.c.reviewer == name))
    return password


def _hash(password: str, salt: bytes) -> bytes:
    """Surrounding whitespace is ignored, because pasting and secret files often add it."""
    with _hashing:
        return hashlib.scrypt(password.strip().encode(), salt=salt, n=2**14, r=8, p=1)


def _key(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
