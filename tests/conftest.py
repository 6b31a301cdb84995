import os
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from tests import services
from tests.services import kafka_broker, postgres_server, require
from tests.support import ROOT

os.environ.setdefault("GOMP_SPINCOUNT", "5000")  # As in the product: on shared cores, spinning is ruinous.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Fixtures that start a real server, and the parameters by which other fixtures choose one.
SLOW_FIXTURES = {"kafka", "postgres", "s3"}
SLOW_PARAMETERS = {"on_each_bus": "kafka", "database": "postgres", "blobs": "s3"}


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects tests.
def pytest_collection_modifyitems(items):
    """Mark as `slow` the end-to-end tests and those that need a real server. `make test` runs the rest."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if (
            item.path.parent.name == "end_to_end"
            or SLOW_FIXTURES.intersection(item.fixturenames)
            or any(parameters.get(name) == value for name, value in SLOW_PARAMETERS.items())
        ):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(tryfirst=True)  # Before the test's fixtures start.
def pytest_runtest_setup(item):
    services.in_quick_test = not item.get_closest_marker("slow")


@pytest.fixture(scope="session")
def shared() -> Path:
    data = ROOT.parent / "shared" / "data"
    require(data.is_dir(), "the sample data is not in ../shared/data")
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
