import shutil

import pytest

from tests.release.helpers import RELEASES


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def project(request, tmp_path, monkeypatch):
    """A copy of a release's folder, which is the working directory."""
    copy = shutil.copytree(request.param, tmp_path / "project")
    monkeypatch.chdir(copy)
    return copy
