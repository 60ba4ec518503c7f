from tests.imitation.helpers import EXACT, IMITATING, Training, target, whole
from tests.kit.mocks import Noting, adder, down, teacher
from tests.kit.reading import sampled_prompt
from tests.kit.scripted import RIGHT, WRONG
from verl_agentic_methods.imitation.rots import Rots

ADVICE = "Step: 1\nPriority: 0.8\nAdvice: Undo the nines."


def add(number):
    return f'<add>{{"a": {number}, "b": 0}}</add>'


def erring(text, rng):
    """It errs at once, and mends that only when advised."""
    turn = text.count("</result>") - 1  # The instructions have one.
    return add(9) if not turn else WRONG if "Undo" not in text else add(2) if turn == 1 else RIGHT


def grown(script, size=1, calls=None, keys=None, **parameters):
    keys = {"tools": [adder(calls)], **EXACT, **IMITATING, **(keys or {})}
    return Training(script, size=size, strategy=Rots(**{"rounds": 1} | parameters), **keys).step()


def test_a_recovery_holds_the_faulty_turn_with_no_loss_on_it_and_none_of_the_advice():
    training = grown(erring, judge=teacher(ADVICE))
    (row,) = training.rows
    assert add(9) in whole(row) and "Undo" not in whole(row)
    assert target(row) == add(2) + RIGHT
    assert "Undo the nines." in sampled_prompt(training.episodes[1], 1)
    assert training.metrics["accuracy"] == 0


def test_another_guides_note_stays_when_the_advice_is_hidden():
    (row,) = grown(erring, judge=teacher(ADVICE), keys={"guides": [Noting(notes=["Be calm."] * 3)]}).rows
    assert "Go.\n\nBe calm.<|im_end|>" in whole(row)


def test_of_equally_visited_nodes_the_one_with_the_lower_rating_is_forked_first():
    def script(text, rng):
        return [add(1), add(2), RIGHT][text.count("</result>") - 1]

    for doubted, depth in ((add(1), 0), (add(2), 1), (RIGHT, 2)):
        judge = teacher(lambda request: "No" if doubted in request.partition("next action")[2] else "Yes")  # noqa: B023
        root, fork = grown(script, calls=(calls := []), judge=judge).episodes
        assert fork.train_from == fork.parent.tokens == sum(turn.tokens for turn in root.turns[:depth])
        assert len(calls) == 4 - depth  # No rated action was run.


def test_the_bonus_moves_on_from_a_visited_node():
    script, judge = (lambda text, rng: RIGHT if text.count("</result>") > 1 else add(1)), teacher("Yes")
    _, *forks = grown(script, judge=judge, rounds=2).episodes
    assert len({fork.parent.tokens for fork in forks}) == 2


def test_a_tree_without_a_success_makes_only_recovery_forks():
    def never(text, rng):
        return WRONG if text.count("</result>") > 1 else add(9)

    training = grown(never, size=2, judge=teacher(ADVICE), rounds=3)
    assert [each.labels.get("recovers_after") for each in training.episodes] == [None, None, 1, 1, 1]
    assert training.rows == []


def test_few_trained_turns_are_the_first_after_an_error():
    _, *recoveries = grown(erring, judge=teacher("Yes"), reflector=teacher(ADVICE), rounds=3).episodes
    recoveries = [each for each in recoveries if "recovers_after" in each.labels]
    assert [each.train_from > each.parent.tokens for each in recoveries] == [False, True, True]


def test_it_grows_no_fork_without_a_readable_reflection():
    assert len(grown(erring, judge=teacher(down)).episodes) == len(grown(erring, judge=teacher("Eh?")).episodes) == 1
