import pytest

from tests.distributed.clusters import local_client


@pytest.fixture(scope="session")
def client():
    with local_client() as client:
        yield client
