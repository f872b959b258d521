import logging

import pytest


@pytest.fixture(autouse=True)
def no_errors_logged(caplog):
    """A task that fails in the background must fail the test too."""
    yield
    errors = [each for each in caplog.get_records("call") if each.levelno >= logging.ERROR]
    assert [each.getMessage() for each in errors if "on purpose" not in (each.exc_text or "")] == []
