import pytest

from tests.support.installation import Installation


@pytest.fixture
def installation(tmp_path, small_assignment, data):
    return Installation(tmp_path, small_assignment, data)
