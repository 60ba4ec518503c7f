import re

import pytest

from tests.environments.helpers import opening, python_with, replies, seeded
from tests.kit.scripted import grow_groups, in_order, play
from tests.tools.helpers import ForkAfterOneTurn
from verl_agentic import Setup
from verl_agentic_methods.environments.gem import Gem

PYTHON = python_with("gem")
GEM = Gem(python=PYTHON, game="game:GuessTheNumber-v0-easy")


@pytest.fixture(scope="module", autouse=True)
def one_server():
    GEM._server.start()
    yield
    GEM._server.stop()


def bisects(text, rng):
    low, high = 1, 10
    for hint, guess in re.findall(r"number is (higher|lower) than (\d+)", text):
        low, high = (int(guess) + 1, high) if hint == "higher" else (low, int(guess) - 1)
    return f"\\boxed{{{(low + high) // 2}}}"


def test_a_game_is_won_and_its_suffix_is_shown():
    groups = grow_groups(bisects, [seeded(seed) for seed in range(4)], environment=GEM)
    episodes = [group.episodes[0] for group in groups]
    assert [episode.accuracy for episode in episodes] == [1] * 4 and len({len(each.turns) for each in episodes}) > 1
    assert all(text.endswith("Enter your next guess.") for each in episodes for text in [opening(each), *replies(each)])
    assert play(in_order("Five."), tasks=[seeded(0)], environment=GEM).accuracy == -0.1


def test_a_game_that_draws_from_the_global_generator_at_each_step_is_alike_in_a_group_and_a_fork():
    def slides(text, rng):
        return f"\\boxed{{{['left', 'up', 'right', 'down'][text.count('assistant') % 4]}}}"

    keys = {"tasks": [seeded(seed, game="game:Game2048-v0-easy") for seed in (1, 2)], "environment": GEM}
    groups = grow_groups(slides, size=4, max_turns=3, **keys)
    forked = grow_groups(slides, strategy=ForkAfterOneTurn(), max_turns=3, **keys)
    plays = [
        {(opening(episode), *replies(episode)) for episode in group.episodes + other.episodes}
        for group, other in zip(groups, forked, strict=True)
    ]
    assert [len(each) for each in plays] == [1, 1] and plays[0] != plays[1]
    assert all(len(group.episodes) == 2 and len(group.episodes[1].turns) == 3 for group in forked)


@pytest.mark.parametrize(
    ("game", "words"),
    [
        ("game:Wordle-v0-easy", r"-m nltk\.downloader words"),
        ("rg:countdown", "unsafe_no_sandbox"),
        ("Sudoku", "closest"),
    ],
)
def test_a_game_that_would_download_or_run_the_models_text_is_refused(game, words, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(ValueError, match=words):
        Gem(python=PYTHON, game=game).check(Setup(tasks=[seeded(0)]))
    assert "[nltk_data]" not in capfd.readouterr().err
