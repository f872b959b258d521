import pytest

from p2pnode.data.catalog import Catalog
from p2pnode.data.ingest.take import take
from tests.data.tables import SECRET, Site


@pytest.fixture
def site(tmp_path):
    """A catalog that reads in this process, which spares each share a child's start."""
    site = Site(tmp_path, Catalog(tmp_path / "catalog", SECRET, take))
    yield site
    site.opened.close()
    site.catalog.close()
