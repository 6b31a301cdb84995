"""Every setting. An option wins over a SKYSIEVE_* variable, which wins over the --config file."""

import os
import tomllib
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from platformdirs import user_data_path
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from models.policy import Detail
from models.policy.lists import ACCOUNTS, read_list
from streams.errors import Misconfigured
from streams.times import DAY_S

PREFIX = "SKYSIEVE_"
_BROKER = r"([\w.-]+|\[[\w:]+\]):\d{1,5}"


def _split(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


AnyCase = BeforeValidator(_lower)
Words = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]
JudgeKind = Literal[
    "classifier", "lite", "rag", "random", "prototypical", "contextual", "llama-guard", "shieldstral"
]


def _judge(kind: str) -> str:
    if kind not in get_args(JudgeKind) and not (kind.isidentifier() and find_spec(f"models.judges.{kind}")):
        raise ValueError(f"choose from {', '.join(get_args(JudgeKind))}")
    return kind


def _from_file(value: object) -> object:
    """A variable cannot hold more than a few thousand DIDs, so it may name a file of them."""
    is_file = isinstance(value, str) and value.lower().endswith((".txt", ".csv", ".tsv"))
    return read_list(Path(str(value)), ACCOUNTS) if is_file else value


def _dids(accounts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(did for account in accounts for did in ACCOUNTS.parse(account))


Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]

# The settings that can change a verdict. When one of them changes, `run` judges a file's rows again.
JUDGING = {"detail", "profile", "judge", "model", "caption_model", "captions", "endpoint", "audit"}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, frozen=True, use_attribute_docstrings=True
    )

    # Where things are kept

    state: Path = user_data_path("skysieve")
    """Folder of the embedded bus, the database and the blobs."""
    database: SecretStr | None = None
    """SQLAlchemy URL of a shared database, such as `postgresql+psycopg://...`, in place of SQLite."""
    blobs: str | None = None
    """`s3://bucket/prefix` in place of the folder. See docs/deploy.md for the `AWS_*` variables."""
    archive_days: Annotated[int, Field(ge=1)] = 7
    """How long a post's text, captions, embedding and decision are kept."""
    media_hours: Annotated[float, Field(ge=0)] = 24
    """How long frames and sound are kept after a decision. An open review or appeal keeps them longer,
    unless this is 0."""

    # Kafka

    kafka: Annotated[str, Field(pattern=f"^{_BROKER}(,{_BROKER})*$")] | None = None
    """Brokers, as `HOST:PORT` joined by commas, in place of the embedded bus."""
    kafka_prefix: str = ""
    """Put before every topic and group name, to share a cluster."""
    kafka_tls: bool = False
    """Connect with TLS. Either file below implies it."""
    kafka_ca: Path | None = None
    """Certificate authority to trust, in place of the system's."""
    kafka_cert: Path | None = None
    """Client certificate and its key, in one PEM file."""
    kafka_user: str | None = None
    """SASL user name."""
    kafka_password: SecretStr | None = None
    """SASL password."""
    kafka_sasl: Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"] = "SCRAM-SHA-512"
    """SASL mechanism."""
    kafka_session_s: Positive = 15
    """How long a dead worker keeps its partitions."""

    # How it is watched

    monitor: str = "0"
    """Serve metrics and probes at this `PORT` (on loopback) or `HOST:PORT`. 0 takes a free one."""
    stall_s: Positive = 1800
    """The liveness probe fails when a pool has finished nothing, not even an idle poll, for this long."""

    console_hosts: Words = ()
    """Names by which browsers reach the console, beside `localhost` and IP addresses."""
    console_password: Annotated[SecretStr, Field(min_length=16)] | None = None
    """Password of the console's login `reviewer`, of 16 characters or more. By default the first start
    makes one up, and prints it."""

    # What is read

    langs: Words = ()
    """Judge only network posts that declare one of these languages."""
    sample: Share = 1.0
    """Judge only this share of network posts, chosen by a hash of the URI."""
    members: Annotated[Words, BeforeValidator(_from_file), AfterValidator(_dids)] = ()
    """Judge only network posts by, or replying to, quoting or mentioning, these DIDs. It may name a `.txt` or
    `.csv` file of them, such as `skysieve policy dids` writes."""
    silence_s: Positive = 60
    """Reconnect when a source's socket has been silent this long."""
    uploads: str | None = None
    """Take uploads over HTTP at this `PORT` (on loopback) or `HOST:PORT`."""
    upload_token: Annotated[SecretStr, Field(min_length=16)] | None = None
    """Bearer token that every upload and poll must carry, of 16 characters or more."""
    plc_url: str = "https://plc.directory"
    """Where `did:plc` identities are resolved."""
    appview_url: str = "https://public.api.bsky.app"
    """Where the handles and Bluesky lists that you give to a command are looked up."""
    allow_loopback: bool = False
    """Let blobs and DID documents come from this machine, also over plain HTTP. For tests."""

    # How it is judged

    policy: Path | None = None
    """Policy file, in place of the built-in one."""
    detail: Annotated[Detail, AnyCase] = "full"
    """How much of the policy a generative judge reads."""
    profile: Annotated[Literal["cpu", "gpu", "endpoint"] | None, AnyCase] = None
    """By default `endpoint` if one is set, else `gpu` if there is one, else `cpu`."""
    judge: Annotated[str, AnyCase, AfterValidator(_judge)] | None = None
    """How the actor decides. By default `classifier` on `cpu`, else `lite`. See docs/judges.md."""
    model: str | None = None
    """Generative judge: a hub name, a folder, or its name at the endpoint. By default Qwen3-VL-8B, or
    the endpoint's only model."""
    caption_model: str | None = None
    """Captioner. By default SmolVLM2-256M on `cpu`, else the same as `model`."""
    captions: Annotated[Literal["all", "flagged"] | None, AnyCase] = None
    """Which media gets a caption: `all`, or `flagged` for only what is suspected, reviewed or labelled.
    By default `flagged` on `cpu` unless `media_hours` is 0, else `all`."""
    endpoint: str | None = None
    """Base URL of an OpenAI-compatible server, such as `http://localhost:8000/v1`."""
    endpoint_key: SecretStr | None = None
    """Its API key."""
    heads: Path | None = None
    """A folder that `train risk --output` wrote, to judge with in place of the live heads."""
    audit: Share = 0.02
    """Share of the filter's approvals that go to the actor anyway, so that leakage is measured."""

    # How it is published

    labeler_keys: Path | None = None
    """Folder of the labeler's signing keys. By default `labeler-keys` in the state folder."""
    labeler_password: SecretStr | None = None
    """The labeler account's password, for `labeler declare` and `register`, which otherwise ask."""
    labels_per_second: Annotated[int, Field(ge=1)] = 5
    """What Bluesky takes from one labeler in a second,"""
    labels_per_hour: Annotated[int, Field(ge=1)] = 10_000
    """in an hour,"""
    labels_per_day: Annotated[int, Field(ge=1)] = 100_000
    """and in a day."""
    ozone: str | None = None
    """Publish through the Ozone of the labeler with this DID."""
    ozone_moderator: str | None = None
    """DID of the moderator that skysieve logs in as. By default the labeler's own."""
    ozone_password: SecretStr | None = None
    """That account's password, or an app password."""
    ozone_reports_per_day: Annotated[int, Field(ge=0)] = 200
    """How many `review` verdicts go to Ozone's moderators in a day, not counting urgent ones."""

    @property
    def archive_s(self) -> int:
        return self.archive_days * DAY_S

    @property
    def media_s(self) -> float:
        return self.media_hours * 3600


def address(setting: str, value: str) -> tuple[str, int]:
    """Where to listen. A bare port is on loopback."""
    host, _, port = value.rpartition(":")
    if not (port.isdecimal() and int(port) < 2**16):
        raise Misconfigured(f"setting {setting}: {value!r} is not PORT or HOST:PORT")
    return host.strip("[]") or "127.0.0.1", int(port)


def read_config(path: Path) -> dict[str, Any]:
    try:
        stated = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise Misconfigured(f"config {path}: {error}") from error
    return {name.lower().replace("-", "_"): value for name, value in stated.items()}


def load_settings(config: Path | None = None, **options: Any) -> Settings:
    """Gather and check the settings. A mistake, or a name that is no setting, raises `Misconfigured`."""
    file = read_config(config) if config else {}
    for variable in os.environ:
        name = variable.removeprefix(PREFIX).lower()
        if variable.startswith(PREFIX) and name not in {*Settings.model_fields, "config"}:
            raise Misconfigured(f"{variable} is not a setting; docs/settings.md lists them")
        if variable.startswith(PREFIX) and name == "members" and not os.environ[variable].strip():
            # This is what a missing or empty file of members gives.
            raise Misconfigured(f"{variable} is empty; unset it if you mean to judge the whole network")
    given = {name: value for name, value in options.items() if value is not None}
    try:
        return Settings(**{**file, **EnvSettingsSource(Settings)(), **given})
    except ValidationError as error:
        mistake = error.errors()[0]
        reason = (
            "there is no such setting"
            if mistake["type"] == "extra_forbidden"
            else mistake["msg"].removeprefix("Value error, ")
        )
        if mistake["loc"] == ("kafka",):
            reason = "give HOST:PORT, or several joined by commas"
        raise Misconfigured(f"setting {mistake['loc'][0]}: {reason}") from None
