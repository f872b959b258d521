import pytest

from tests.cohort.fakes import cohort_world


@pytest.fixture
async def world(tmp_path):
    """Three members with no job open. A test that needs another size or seed makes its own."""
    async with cohort_world(tmp_path) as world:
        yield world
