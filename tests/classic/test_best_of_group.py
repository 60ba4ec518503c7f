from tests.kit.episodes import episode
from tests.kit.scripted import right_if
from tests.kit.stages import Run, by_token
from verl_agentic_methods.classic.best_of_group import BestOfGroup


def test_only_the_best_is_credited_by_its_lead():
    assert by_token(BestOfGroup(), [episode(0.5), episode(0.9), episode(0.1)]).tolist() == [0, 0.4, 0]
    assert not by_token(BestOfGroup(), [episode(1), episode(1), episode(0)]).any()


def test_each_episode_is_trained_and_validated_with_its_persona():
    parts = {"strategy": {"name": "best_of_group"}, "advantage": {"name": "best_of_group"}}
    run = Run(right_if("solver 2."), size=3, validation={"strategy": parts["strategy"]}, **parts)
    (group,) = run.step()
    assert [each.advantages.max() for each in group.episodes] == [0, 1, 0]
    assert all(each.turns[0].trained_prompt is None for each in group.episodes)
    (group,) = run.validate()
    assert [each.accuracy for each in group.episodes] == [0, 1, 0]
    assert run.metrics["best_of_group/accuracy"] == 1
