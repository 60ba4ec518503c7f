import tempfile

import pytest

from tests.tools.helpers import children


@pytest.fixture(autouse=True)
def storage(tmp_path_factory, monkeypatch):
    """Where workspaces go. Every test must leave it empty, and no process behind."""
    folder, before = tmp_path_factory.mktemp("storage"), children()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert not list(folder.glob("verl-agentic-workspace-*"))
    assert children() <= before
