import pytest

from benchmarks.tasks.__main__ import FOLDER, GENERATORS

ELSEWHERE = (
    *("control", "conversation", "diagnosis", "plans", "refunds", "returns"),
    *("screenshots", "searchgym", "seeds", "write_problems"),
)
"""The starts of the names of files that `benchmarks.tasks` doesn't write."""


@pytest.mark.slow
def test_the_bundled_task_files_are_what_their_generators_write():
    written = {name: text for generator in GENERATORS for name, text in generator.files().items()}
    assert written.keys() >= {file.name for file in FOLDER.glob("*.jsonl") if not file.name.startswith(ELSEWHERE)}
    assert [name for name, text in written.items() if (FOLDER / name).read_text() != text] == []
