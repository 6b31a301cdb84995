import os
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from tests.services import kafka_broker, postgres_server
from tests.support import ROOT

os.environ.setdefault("GOMP_SPINCOUNT", "5000")  # As in the product: on shared cores, spinning is ruinous.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared() -> Path:
    data = ROOT.parent / "shared" / "data"
    if not data.is_dir():
        pytest.skip("the sample data is not in ../shared/data")
    return data


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with kafka_broker(tmp_path_factory.mktemp("kafka")) as address:
        yield address


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as url:
        yield url


@pytest.fixture(params=["embedded", "kafka"])
def on_each_bus(request, tmp_path):
    """Settings for a fresh set of topics."""
    if request.param == "embedded":
        return {"state": tmp_path / "state"}
    address, prefix = request.getfixturevalue("kafka"), f"{uuid.uuid4().hex[:8]}."
    return {"state": tmp_path / "state", "kafka": address, "kafka_prefix": prefix, "kafka_session_s": 3}


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    import sqlalchemy as sa

    from streams.storage.database import Database

    location = tmp_path / "ledger.sqlite"
    if request.param == "postgres":
        server, name = request.getfixturevalue("postgres"), f"test_{uuid.uuid4().hex}"
        with sa.create_engine(f"{server}/postgres", poolclass=sa.NullPool).connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql(
                f"CREATE DATABASE {name}"
            )
        location = f"{server}/{name}"
    opened = Database(location)
    yield opened
    opened.engine.dispose()
