import re

import pytest

from tests.environments.helpers import opening, replies, seeded
from tests.kit.scripted import grow_groups, in_order, play
from tests.tools.helpers import ForkAfterOneTurn
from verl_agentic import Setup, SideModel, StopReason
from verl_agentic_methods.environments.gem import Gem
from verl_agentic_methods.environments.textarena import TextArena

pytestmark = pytest.mark.slow


def bisects(text, rng):
    low, high = 1, 20
    for hint in re.findall(r"target number is (higher|lower)", text):
        middle = (low + high) // 2
        low, high = (middle + 1, high) if hint == "higher" else (low, middle - 1)
    return f"I guess [{(low + high) // 2}]"


class FirstFree(SideModel):
    async def chat(self, messages, **_):
        return re.findall(r"Available Moves: '(\[\d\])'", messages[-1]["content"])[-1]


def test_a_game_is_won_alike_by_a_group_and_by_a_fork():
    game = TextArena(game="GuessTheNumber-v0")
    groups = grow_groups(bisects, [seeded(seed) for seed in range(4)], size=3, environment=game)
    assert all(episode.accuracy == 1 for group in groups for episode in group.episodes)
    assert all(len({tuple(replies(episode)) for episode in group.episodes}) == 1 for group in groups)
    assert len({tuple(replies(group.episodes[0])) for group in groups}) > 1

    longest = max(groups, key=lambda group: len(group.episodes[0].turns))
    (group,) = grow_groups(bisects, [longest.task], environment=game, strategy=ForkAfterOneTurn())
    root, fork = group.episodes
    assert replies(fork) == replies(root) and fork.accuracy == 1 and len(fork.turns) > 2
    assert "Guess The Number" in opening(root)
    assert not any("Guess The Number" in reply or "I guess" in reply for reply in replies(root))


def test_an_opponent_plays_the_other_seat_and_a_loss_scores_as_an_unfinished_game():
    match = TextArena(game="TicTacToe-v0", players=2, opponent=FirstFree(path="opponent"))

    def score(seed, *moves):
        episode = play(in_order(*moves), tasks=[seeded(seed)], environment=match, max_turns=len(moves))
        return episode.accuracy, episode.stop

    assert score(0, "[6]", "[7]", "[8]") == score(1, "[2]", "[4]", "[6]") == (1, StopReason.ANSWER)
    assert score(1, "[6]", "[7]") == score(0, "no", "never") == (0, StopReason.ANSWER)
    assert score(0, "[6]") == (0, StopReason.TURN_LIMIT)
    assert score(0, "[4]", "[1]", "[6]", "[5]", "[8]")[0] == 0.5

    script = in_order("[6]", "[7]", "[8]", "[3]", "[7]")
    (group,) = grow_groups(script, [seeded(0)], environment=match, strategy=ForkAfterOneTurn())
    assert [episode.accuracy for episode in group.episodes] == [1, 0]


def test_a_missing_python_or_package_is_named():
    setup = Setup(tasks=[seeded(0)])
    with pytest.raises(ValueError, match="not venv/bin/python"):
        TextArena(game="Sudoku-v0", python="venv/bin/python").check(setup)
    with pytest.raises(ValueError, match="ended as it started"):
        TextArena(game="Sudoku-v0", python="false").check(setup)
    with pytest.raises(ValueError, match="pip install gem-llm"):
        Gem(game="game:Sudoku-v0-easy").check(setup)


@pytest.mark.parametrize(
    ("game", "words"),
    [
        ("GuessTheNumbr-v0", "The closest: GuessTheNumber-v0"),
        ("TicTacToe-v0", "cannot start with `players: 1`"),
        ("TwentyQuestions-v0", "OpenRouter"),
        (None, "name a `game`"),
    ],
)
def test_a_game_that_cannot_be_played_is_refused(game, words):
    with pytest.raises(ValueError, match=words):
        TextArena().check(Setup(tasks=[seeded(0, game="GuessTheNumber-v0"), seeded(0, game=game)]))


def test_a_word_list_is_read_from_the_disk_and_never_downloaded(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("HOME", str(tmp_path))
    setup = Setup(tasks=[seeded(0)])
    with pytest.raises(ValueError, match=r"-m nltk\.downloader words"):
        TextArena(game="Hangman-v0").check(setup)
    (folder := tmp_path / "nltk_data/corpora/words").mkdir(parents=True)
    (folder / "en-basic").write_text("apple\n")
    assert play(in_order("[apple]"), tasks=setup.tasks, environment=TextArena(game="Hangman-v0")).accuracy == 1
    assert "nltk_data" not in capfd.readouterr().err  # NLTK reports each attempt to download.
