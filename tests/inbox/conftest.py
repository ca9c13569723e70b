from concurrent.futures import ThreadPoolExecutor

import pytest

from support.inbox import Clock, Reports


@pytest.fixture
def pool():
    with ThreadPoolExecutor(32) as threads:
        yield threads


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def reports():
    return Reports()
