import datetime
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from verl_agentic.data import read_tasks
from verl_agentic.episode import Task
from verl_agentic.errors import InputError

PROMPT = [{"role": "user", "content": "Why?"}]
INFOS = [{"tools_kwargs": {"find": {"k": 3}}}, {"tools_kwargs": {"calc": {"xs": [1, 2]}}}]


def save(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


@pytest.mark.parametrize("store", [lambda value: value, json.dumps], ids=["nested", "json in strings"])
def test_verls_parquet_is_read_without_keys_that_arrow_added(tmp_path, store):
    reward_model = {"style": "rule", "ground_truth": ["007", "a"]}
    rows = [
        {"data_source": "nq", "prompt": store(PROMPT), "reward_model": store(reward_model), "extra_info": store(info)}
        for info in INFOS
    ]
    shared = {"data_source": "nq", "reward_model": {"style": "rule"}}
    assert read_tasks(save(tmp_path / "t.parquet", rows)) == [
        Task(str(number), PROMPT, ["007", "a"], extra={**shared, "extra_info": info})
        for number, info in enumerate(INFOS, 1)
    ]


def test_values_that_json_lacks_become_text_or_nothing(tmp_path):
    row = {"question": b"Why?", "answer": datetime.date(2024, 2, 1), "score": float("nan")}
    assert read_tasks(save(tmp_path / "t.parquet", [row])) == [Task("1", PROMPT, "2024-02-01")]


def test_other_binary_data_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"row 1: 'figure' holds binary data.*not an image"):
        read_tasks(save(tmp_path / "t.parquet", [{"question": "a", "figure": {"bytes": b"\x89PNG"}}]))


def test_a_truncated_parquet_file_is_refused(tmp_path):
    path = save(tmp_path / "t.parquet", [{"question": "a"}])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"t\.parquet: cannot be read as parquet"):
        read_tasks(path)


@pytest.fixture
def hub(tmp_path):
    for shard in range(2):
        save(tmp_path / f"data/train-0000{shard}-of-00002.parquet", [{"question": "Why?", "answer": shard}])
    (tmp_path / "dataset_infos.json").write_text("{}")
    save(tmp_path / ".cache/old.parquet", [{"question": "Old"}])
    return tmp_path


def test_a_folders_shards_are_one_file(hub):
    assert read_tasks(hub) == [Task("1", PROMPT, 0), Task("2", PROMPT, 1)]


def test_several_splits_are_refused_with_paths_that_work(hub):
    save(hub / "data/test-00000-of-00001.parquet", [{"question": "Held out"}])
    with pytest.raises(InputError, match="several splits") as refusal:
        read_tasks(hub)
    choices = str(refusal.value).rpartition(": ")[2].split(", ")
    assert [len(read_tasks(choice)) for choice in choices] == [1, 2]


@pytest.mark.parametrize("path", [".", "data/train-*.parquet"])
def test_a_missing_shard_is_refused(hub, path):
    (hub / "data/train-00001-of-00002.parquet").unlink()
    with pytest.raises(InputError, match="1 of the 2 shards"):
        read_tasks(hub / path)


@pytest.mark.parametrize(("path", "hint"), [("dta/t.csv", "data"), ("data/train-00001.parquet", "train-00001-of")])
def test_a_missing_file_gets_the_nearest_name(hub, path, hint):
    with pytest.raises(InputError, match=f"no such file.*Did you mean '{hint}"):
        read_tasks(hub / path)


@pytest.mark.slow
def test_folders_that_the_datasets_library_saved(tmp_path):
    from datasets import Dataset, DatasetDict

    split = Dataset.from_list([{"prompt": PROMPT, "answer": "007", "extra_info": info} for info in INFOS])
    DatasetDict(train=split, test=split).save_to_disk(tmp_path, num_shards={"train": 2, "test": 1})
    assert [(task.prompt, task.answer, task.extra) for task in read_tasks(tmp_path / "train")] == [
        (PROMPT, "007", {"extra_info": info}) for info in INFOS
    ]
    with pytest.raises(InputError, match=r"several splits.*test.*train"):
        read_tasks(tmp_path)
