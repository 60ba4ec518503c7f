"""What the viewer reads, serves and writes."""

import http.client
import json
import re
import socket
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.kit.scripted import TASK, byte_chat
from verl_agentic import Episode, Group, Segment, Turn
from verl_agentic.cli.main import main
from verl_agentic.viewer import run as reading
from verl_agentic.viewer.one_file import spread
from verl_agentic.viewer.page import as_json
from verl_agentic.viewer.resources import PAGE, resource
from verl_agentic.viewer.run import open_runs
from verl_agentic.viewer.server import ViewerServer
from verl_agentic.viewer.trees import in_full, token_texts


@given(st.lists(st.integers(0, 258), max_size=12))
def test_tokens_texts_add_up_to_the_decoded_text(ids):
    pieces = token_texts(ids, byte_chat().tokenizer.backend_tokenizer)
    assert len(pieces) == len(ids) and "".join(pieces) == byte_chat().decode(ids)


def test_each_sampled_token_has_its_own_numbers(groups, make_run):
    episode = groups[0].episodes[1]
    before, folder = episode.arrays, make_run()
    episode.arrays = {"advantages": range(episode.action_tokens), "old_entropy": 2.0}
    episode.advantages = episode.array("advantages")
    folder.add_episodes(groups, 1, validating=False)
    episode.arrays = before
    shown = resource(open_runs([str(folder.path)]), "runs/0/train/1/trees/0")["episodes"][1]
    first, second = shown["turns"]
    assert "".join(first["tokens"]) == "Hm. <shout>five</shout>" and first["observed"] == len("<result>FIVE</result>")
    assert first["advantage"] + second["advantage"] == [None] * 4 + [*range(episode.action_tokens)]
    assert second["logprob"] == pytest.approx(episode.turns[1].logprobs, rel=1e-5)
    assert shown["entropyName"] == "entropy" and set(second["entropy"]) == {2}


def test_a_written_turn_takes_no_numbers_from_the_sampled_one_after_it():
    turns = [Turn(action=[Segment("action", [1, 2])]), Turn(action=[Segment("action", [3], [-0.5], [0.25])])]
    (shown,) = in_full(Group(TASK, [Episode("0", turns, replayed=True)]), None)["episodes"]
    assert [turn["logprob"] for turn in shown["turns"]] == [[None, None], [-0.5]]
    assert [turn["entropy"] for turn in shown["turns"]] == [[None, None], [0.25]]


def test_only_the_trees_asked_for_are_parsed(groups, make_run, monkeypatch):
    folder, parsed, parse = make_run(), [], reading.parse_group
    folder.add_episodes(groups * 50, 1, validating=False)
    monkeypatch.setattr(reading, "parse_group", lambda line, where: parsed.append(where) or parse(line, where))
    runs = open_runs([str(folder.path)])
    assert resource(runs, "runs/0")["episodes"] == {"train": [1, 2, 3], "eval": [0]} and not parsed
    for number in (140, 2, 149, 71):
        assert resource(runs, f"runs/0/train/1/trees/{number}")["id"] == "loop"
        assert parsed.pop().endswith(f"line {number + 1}") and not parsed
    assert [resource(runs, f"runs/0/train/1/tasks/{page}")["more"] for page in (0, 2)] == [True, False]
    assert len(parsed) == 150 - PAGE
    folder.add_episodes(groups[::-1], 1, validating=False)
    assert resource(runs, "runs/0/train/1/trees/2")["id"] == "sum"


@pytest.mark.parametrize(
    ("host", "path", "status"),
    [
        ("localhost:9000", "/", 200),
        ("127.0.0.1", "/runs/0/eval/0/trees/0", 200),
        ("rebound.example:8642", "/", 403),
        ("localhost.rebound.example", "/runs", 403),
        ("localhost", "/runs/0/../../metrics.jsonl", 404),
        ("localhost", "/runs/1", 404),
        ("localhost", "/runs/0/train/9/tasks/0", 404),
        ("localhost", "/runs/0/train/1/trees/3", 404),
    ],
)
def test_the_server_is_on_loopback_and_answers_only_to_its_own_name(make_run, host, path, status):
    with ViewerServer(open_runs([str(make_run().path)]), 0) as server:
        assert server.socket.getsockname()[0] == "127.0.0.1"
        threading.Thread(target=server.handle_request).start()
        connection = http.client.HTTPConnection(*server.server_address)
        connection.request("GET", path, headers={"Host": host})
        assert connection.getresponse().status == status


def test_a_folder_of_runs_stands_for_them(make_run, tmp_path):
    for name in ("grpo/seed-0", "arpo/seed-0", "alone"):
        make_run(f"all/{name}", steps=0)
    runs = open_runs([str(tmp_path / "all"), str(tmp_path / "all/alone")])
    assert [run.name for run in runs] == ["all/alone", "arpo/seed-0", "grpo/seed-0"]


def test_a_small_file_keeps_all_curves_and_evenly_spread_steps(make_run, tmp_path, capsys):
    run = make_run(steps=9).path
    step = sum(len(as_json(resource(open_runs([str(run)]), f"runs/0/train/1/trees/{n}"))) for n in range(3))
    assert main(["view", str(run), "--out", str(tmp_path / "a.html"), "--episodes-mb", str(2.9 * step / 1e6)]) == 0
    assert "4 of 10 steps" in capsys.readouterr().out
    overview = json.loads(re.search('id="runs/0">(.*)</script>', (tmp_path / "a.html").read_text())[1])
    assert overview["episodes"] == {"train": [1, 5, 9], "eval": [0]} and len(overview["steps"]) == 10
    assert [sorted(spread(range(n))) for n in range(9)] == [[*range(n)] for n in range(9)]


def test_mistakes_name_their_cause(make_run, tmp_path, capsys):
    run, broken = make_run(), make_run("broken")
    broken.metrics.write_text('{"step": 0}\n[]\n')
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, cause in [
            ([tmp_path / "absent"], "no such folder"),
            ([run.metrics], "not a folder"),
            ([run.episodes], "is not a run folder"),
            ([broken.path, "--out", tmp_path / "a.html"], "metrics.jsonl, line 2"),
            ([run.path, "--out", run.metrics], "must end in .html"),
            ([run.path, "--out", run.metrics / "a.html"], "cannot write"),
            ([run.path, "--port", taken.getsockname()[1]], "already in use"),
        ]:
            assert main(["view", *map(str, arguments)]) == 2 and cause in capsys.readouterr().err
    assert len(run.read_metrics()) == 4
