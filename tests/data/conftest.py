import pytest

from tests.data.tables import new_site


@pytest.fixture
def site(tmp_path):
    with new_site(tmp_path) as site:
        yield site
