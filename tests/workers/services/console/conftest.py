import pytest

from tests.reviewing import serving
from tests.support import make_resources


@pytest.fixture
def site(tmp_path):
    with serving(make_resources(state=tmp_path, console_hosts="Review.example.org")) as site:
        yield site
