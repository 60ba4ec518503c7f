"""Two processes with the model sharded between them."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.kit.engines import PLATFORM
from tests.kit.tiny import save_tiny_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def reports(tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("ranks")
    models = save_tiny_model(folder / "tied", tie_word_embeddings=True), save_tiny_model(folder / "untied", "qwen3")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "OMP_NUM_THREADS": "1"}
    logs = [folder / f"rank{rank}.log" for rank in range(2)]
    with ExitStack() as stack:
        processes = []
        for rank, log in enumerate(logs):
            process = subprocess.Popen(
                [sys.executable, "-m", "tests.packing.two_ranks", *models],
                cwd=pytestconfig.rootpath,
                env=os.environ | PLATFORM | group | {"RANK": str(rank)},
                stdout=stack.enter_context(log.open("w")),
                stderr=subprocess.STDOUT,
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            processes.append(process)
        codes = [process.wait(timeout=300) for process in processes]
    assert codes == [0, 0], "\n".join(log.read_text()[-3000:] for log in logs)
    lines = [line for log in logs for line in log.read_text().splitlines()]
    return [json.loads(line) for line in lines if line.startswith('{"errors"')]


@pytest.mark.parametrize("case", ["tied", "untied, checkpointing", "lora"])
def test_gradient(reports, case):
    assert all(error < 1e-5 for report in reports for error in report["errors"][case])


def test_token_counts_are_totals_over_ranks(reports):
    total = sum(report["row_tokens"]["own"] for report in reports)
    assert [report["row_tokens"]["reported"] for report in reports] == [total, total]


def test_ranks_fall_back_together(reports):
    assert [report["packs_alone"] for report in reports] == [False, False]


def test_sharded_lora_merges_in_float32(reports):
    assert reports[0]["merged_dtypes"] == ["torch.float32"]


def test_nothing_listens_beyond_loopback(reports):
    assert {address for report in reports for address in report["listens_on"]} == {"127.0.0.1"}
