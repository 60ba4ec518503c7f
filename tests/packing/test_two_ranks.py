"""Two processes with the model sharded between them."""

import json

import pytest

from tests.kit.ranks import on_two_ranks
from tests.kit.tiny import save_tiny_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    models = save_tiny_model(folder / "tied", tie_word_embeddings=True), save_tiny_model(folder / "untied", "qwen3")
    lines = on_two_ranks("tests.packing.two_ranks", models, folder)
    return [json.loads(line) for line in lines if line.startswith('{"errors"')]


@pytest.mark.parametrize("case", ["tied", "untied, checkpointing", "lora"])
def test_gradient(reports, case):
    assert all(error < 1e-5 for report in reports for error in report["errors"][case])


def test_token_counts_are_totals_over_ranks(reports):
    total = sum(report["row_tokens"]["own"] for report in reports)
    assert [report["row_tokens"]["reported"] for report in reports] == [total, total]


def test_ranks_fall_back_together(reports):
    assert [report["packs_alone"] for report in reports] == [False, False]


def test_the_busiest_rank_decides_for_all_whether_packing_gains_enough(reports):
    assert [report["packs_for_one"] for report in reports] == [[True, False]] * 2


def test_sharded_lora_merges_in_float32(reports):
    assert reports[0]["merged_dtypes"] == ["torch.float32"]


def test_nothing_listens_beyond_loopback(reports):
    assert {address for report in reports for address in report["listens_on"]} == {"127.0.0.1"}
