import gc

import pytest

from tests.tools.helpers import children


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = children()
    yield
    if not children() <= before:
        gc.collect()  # An environment's fork server ends with its plugin.
    assert children() <= before
