import os

import pytest
from hypothesis import settings

from verl_agentic.adapter.cpu import PLATFORM

# verl fixes its platform when it is first imported.
os.environ.update(PLATFORM)
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", RAY_USAGE_STATS_ENABLED="0", TOKENIZERS_PARALLELISM="false")
# On tiny models, threads only wait for each other.
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=30)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With several workers, training runs go first, one after another, and each other file's fixtures are made once."""
    items.sort(key=lambda item: group_of(item) != "ray")
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))


def group_of(item):
    folder, file = item.path.parent.name, item.path.stem
    starts_ray = folder == "end_to_end" and file not in ("test_equals_verl", "test_task_route")
    return (
        "ray"
        if starts_ray or file == "test_on_ray" or (folder, file) == ("release", "test_resume")
        else f"{folder}.{file}"
    )


@pytest.fixture(scope="session")
def tiny_model_path(tmp_path_factory):
    from tests.kit.tiny import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("tiny"))
