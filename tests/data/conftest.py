import pytest

from p2pnode.data.catalog import Catalog
from p2pnode.data.child import Children
from p2pnode.data.ingest import take
from tests.data.tables import SECRET, Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A catalog that reads in this process, which spares each share a child's start."""
    monkeypatch.setattr(Children, "take", lambda self, request: take(request))
    site = Site(tmp_path, Catalog(tmp_path / "catalog", SECRET))
    yield site
    site.catalog.close()
