from functools import cache

import pytest

from tests.kit.tiny_vision import FAMILIES, save_vision_model


@pytest.fixture(scope="session")
def model_of(tmp_path_factory):
    return cache(lambda family: save_vision_model(tmp_path_factory.mktemp(family), family))


@pytest.fixture(params=FAMILIES)
def path(request, model_of):
    return model_of(request.param)
