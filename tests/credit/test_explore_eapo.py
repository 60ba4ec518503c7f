import math

import pytest
from pytest import approx

from tests.kit.episodes import episode, group, turn
from tests.kit.scripted import ScriptedGenerator, byte_chat, in_order, play
from tests.kit.stages import by_token, by_turn
from verl_agentic import Context
from verl_agentic_methods.basic.grpo import Grpo
from verl_agentic_methods.credit.explore_eapo import INSTRUCTION, ExplorationReward, ExploreEapo

NOTES = "<explore> add </explore><memory>none</memory>"


def played(*turns):
    keys = {"tools": [{"name": "calculator"}], "rewards": [{"name": "exact_match"}], "agent": {"name": "explore_eapo"}}
    generator = ScriptedGenerator(in_order(*turns))
    made = play(generator, **keys)
    assert INSTRUCTION in byte_chat().decode(generator.requests[-1][0]) and len(list(made.rows())) == 1
    return made


def test_one_turn_episodes_from_one_state_give_grpo():
    shaped = [episode(reward) for reward in (1, 0, 0.5)]
    ExplorationReward().shape([group(*shaped)], Context())
    assert by_token(ExploreEapo(), shaped) == approx(by_token(Grpo(), [episode(reward) for reward in (1, 0, 0.5)]))


def test_visits_are_compared_apart_and_a_lone_turn_keeps_its_reward():
    def visits(*rewards):
        return episode(9, *(turn(state="room", reward=reward) for reward in rewards))

    assert by_turn(ExploreEapo(norm_by_std=False), [visits(1, 10, 7), visits(3, 20)]) == approx([-1, -5, 7, 1, 5])


def test_each_turn_gets_the_return_and_a_reward_for_both_notes_with_an_action():
    turns = [f"{NOTES}<calculator>2+3</calculator>", "<memory>5</memory><calculator>5</calculator>"]
    made, idle = played(*turns, f"{NOTES}<answer>5</answer>"), played(NOTES)
    ExplorationReward(explore_weight=0).shape([group(made, idle)], Context())
    assert [each.reward for each in made.turns] == [1.5, 1, 1.5] and (made.reward, made.accuracy) == (0, 1)
    assert idle.turns[0].reward == 0


@pytest.mark.slow
@pytest.mark.parametrize("validating", [False, True])
def test_q_learns_before_it_scores_as_with_plain_transformers(tiny_model_path, validating):
    import torch
    from transformers import AutoModelForCausalLM

    q, frozen = (AutoModelForCausalLM.from_pretrained(tiny_model_path) for _ in range(2))
    optimizer, encode = torch.optim.AdamW(q.parameters(), 0.01), byte_chat().encode

    def logprobs(model, state, memory):
        target = encode(f"<explore>add</explore>\n<memory>{memory}</memory>")
        logits = model(torch.tensor([encode(state) + target])).logits[0, -len(target) - 1 : -1]
        return logits.log_softmax(-1)[range(len(target)), target]

    expected = []
    for state, memories in [("Go.", ["none", "none\n5"]), ("5", ["none"])]:
        for memory in () if validating else memories:
            own = logprobs(q, state, memory).sum()
            (-(1 - (own - logprobs(frozen, state, memory).sum())).detach() * own).backward()
            torch.nn.utils.clip_grad_norm_(q.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
        chances = [math.exp(logprobs(q, state, memory).mean().item()) for memory in memories]
        expected.append(max(chances[0], 0.81 * chances[-1]))

    made = played(f"{NOTES}<calculator>2+3</calculator>", f"{NOTES}<answer>5</answer>")
    shaper = ExplorationReward(model={"path": tiny_model_path, "lr": 0.01}, probability="token_mean")
    shaper.shape([group(made)], Context(validating=validating))
    assert [each.signals["explore"] for each in made.turns] == approx(expected, rel=1e-2)
    assert [each.reward for each in made.turns] == approx([1.5 + each.signals["explore"] for each in made.turns])
