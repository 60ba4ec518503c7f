"""The searchers that build on prompt search, or take its place."""

import json
from random import Random

import pytest

from tests.kit.scripted import RIGHT, WRONG, byte_chat, grow_groups, play, right_if, task
from tests.searchers.helpers import FrozenEngine, Scripted, adopted, finish, played, saying, searching
from verl_agentic import Tool, ToolSession
from verl_agentic_methods.searchers.harnessforge import HarnessForge, survivors
from verl_agentic_methods.searchers.mass import ROLES, Mass, MassTeam, block_chances, draw_team
from verl_agentic_methods.searchers.meta_ttl import FOOTER, HEADER, CoachedAttempts, MetaTtl, series_score
from verl_agentic_methods.searchers.tdad import Tdad

EXACT = [{"name": "exact_match"}]

# meta_ttl


def test_later_attempts_weigh_more():
    assert (series_score([0, 0, 1], 1), series_score([1, 0, 0], 1), series_score([0, 0, 4], 4)) == (1 / 2, 1 / 6, 1 / 2)


def test_each_attempt_starts_afresh_and_only_the_guidance_carries_over():
    class Calls(ToolSession):
        count = 0

        async def call(self, call):
            self.count += 1
            return f"call {self.count}"

    class Counter(Tool):
        name = "count"

        async def run(self, text: str) -> str:
            """Counts its calls."""

        async def open(self, task, seed):
            return Calls()

    def policy(text, rng):
        return "<count>x</count>" if "call 1" not in text else RIGHT if "SESAME" in text else WRONG

    coach = saying("Go left.", "Say SESAME.")
    strategy = CoachedAttempts(coach=coach, attempts=3)
    (group,) = grow_groups(policy, strategy=strategy, tools=[Counter()], rewards=EXACT)
    asked = [each.turns[0].context[-1]["content"] for each in group.episodes]
    assert asked == ["Go.", "Go.\n\nGo left.", "Go.\n\nSay SESAME."]
    assert [each.turns[0].results[0].text for each in group.episodes] == ["call 1"] * 3
    assert [(each.accuracy, each.total_reward) for each in group.counted] == [(1, 0.5)]
    assert "Guidance: Go left." in coach.requests[1]


def test_the_search_changes_only_the_middle_of_the_coachs_prompt():
    coach, reflector = Scripted(script=lambda text: "SESAME" if "Be bold." in text else "Hm."), saying("Be bold.")
    validation = {"strategy": CoachedAttempts(coach=coach, attempts=2)}
    with searching(MetaTtl(reflector=reflector, selection_size=2), right_if("SESAME"), validation=validation) as run:
        steps = finish(run)
    assert adopted(run) == {"validation.strategy.instruction": "Be bold."}
    assert steps[-1][1]["search/best_score"] == pytest.approx(2 / 3)
    assert all(request.startswith(HEADER) and request.endswith(FOOTER) for request in coach.requests)
    assert "Guidance: Hm." in reflector.requests[0] and "Scores in order: 0, 0" in reflector.requests[0]


# mass


def test_influences_become_chances():
    assert block_chances([1.1, 1.0], 0.05) == pytest.approx([0.88, 0.12], abs=0.005)


def test_no_drawn_team_exceeds_the_budget():
    sizes = {MassTeam(**draw_team([0.6] * 4, 10, Random(seed))).turns_needed() for seed in range(300)}
    assert (min(sizes), max(sizes)) == (1, 10)


def test_blocks_run_in_order_and_the_majority_wins():
    answers = iter([*[WRONG] * 10, WRONG, RIGHT, RIGHT])
    team = MassTeam(summarise=1, reflect=1, debate=1, voters=3)
    episode = play(lambda text, rng: next(answers), agent=team, max_turns=13)
    assert [turn.role for turn in episode.turns] == [
        "summariser",
        *["predictor", "critic", "reviser"] * 3,
        *["debater"] * 3,
    ]
    assert (episode.answer, team.turns_needed()) == ("5", 13)


def test_teams_carry_the_prompts_that_their_blocks_found():
    def policy(text, rng):
        return RIGHT if "Revise well." in text else WRONG

    reflector = Scripted(script=lambda request: "Revise well." if ROLES["reviser"] in request else "")
    searcher = Mass(reflector=reflector, selection_size=2, minibatch=1, rounds=2, repeats=3)
    with searching(searcher, policy, budget=30, steps=3, agent=MassTeam(), max_turns=10) as run:
        steps = finish(run)
    tried = [episode.labels.get("overrides", {}) for _, episode in played(steps)]
    teams = tried[tried.index({"agent.voters": 3}) + 2 :]
    assert len({team["agent.reflect"] for team in teams}) > 1 and steps[-1][1]["search/finished"]
    assert all(team["agent.instructions.reviser"] == "Revise well." for team in teams)
    assert adopted(run) == {"agent.reflect": 1, "agent.instructions.reviser": "Revise well."}


# tdad

RULES = [task("greets", "GREET"), task("confirms", "CONFIRM")]
FAULTS = [{"fault": f"no {rule}", "probe": rule} for rule in ("GREET", "CONFIRM", "IDLE")]


def obeying(text, rng):
    system, _, question = text.rpartition("user\n")
    return RIGHT if question.partition("<")[0] in system else WRONG


def editor(request):
    prompt = "GREET CONFIRM"
    return "```\n" + prompt.replace(request.partition("this one: no ")[2].partition("\n")[0] or "?", "") + "\n```"


@pytest.mark.parametrize(("tests", "score"), [(RULES, 1), (RULES[:1], 0.5)])
def test_a_rule_without_a_test_lets_its_mutant_survive_and_an_idle_mutant_is_left_out(tests, score):
    reflector = Scripted(script=editor)
    with searching(Tdad(reflector=reflector, faults=FAULTS), obeying, tasks=tests, budget=3) as run:
        steps = finish(run)
    metrics = steps[-1][1]
    assert adopted(run) == {"system_prompt": "GREET CONFIRM"} and len(reflector.requests) == 1 + len(FAULTS)
    assert metrics["tdad/mutation_score"] == score and "tdad/killed/2" not in metrics
    assert metrics["search/finished"] and not steps[-1][0]


def test_the_editor_reads_only_failed_tests_and_stops_at_max_iters():
    reflector = saying("GREET", "Nothing.")
    with searching(Tdad(reflector=reflector, max_iters=2), obeying, tasks=RULES) as run:
        finish(run)
    assert [("Task: GREET" in each, "Task: CONFIRM" in each) for each in reflector.requests] == [(1, 1), (0, 1)]
    assert adopted(run) == {"system_prompt": "GREET"}


# harnessforge


def measures(score, tokens):
    return {"score": score, "accuracy": score, "valid": 1, "tokens": tokens, "calls": 0}


def test_a_cheaper_harness_survives_and_a_beaten_one_never_does():
    assert survivors([measures(0.85, 120), measures(0.9, 100), measures(0.8, 50), measures(0.1, 200)]) == [1, 2]
    assert survivors([measures(0.1, 9), measures(0.2, 9), measures(0.3, 9)] * 2) == [2, 5, 1]


class Recording(FrozenEngine):
    def __init__(self):
        self.rows = []

    def update_policy(self, batch, ends_step):
        self.rows += batch.rows
        return {}


def forging(designer, engine):
    keys = {"loss": {"name": "sft"}, "advantage": {"name": "zero"}, "steps": 2, "engine": engine}
    return searching(HarnessForge(designer=designer, candidates=2), right_if("SESAME"), **keys)


@pytest.mark.parametrize(
    "reply", ["Sorry.", "[1]", '{"max_turns": 0}', '{"max_turns": true}', '{"rewards": []}', '{"agent.x": 1}']
)
def test_a_harness_that_cannot_run_gets_three_repairs_and_no_rollout(reply):
    designer = saying(reply)
    with forging(designer, Recording()) as run:
        steps = finish(run)
    assert len(designer.requests) == 1 + 2 * 4 and "It cannot run: " in designer.requests[-1]
    assert not any("overrides" in episode.labels for _, episode in played(steps))


def test_the_rows_are_the_survivors_successes_under_their_own_prompts():
    engine, good = Recording(), {"system_prompt": "SESAME"}
    replies = ["A brief.", "Oops.", f"```json\n{json.dumps(good)}\n```", '{"system_prompt": "Other."}']
    with forging(saying(*replies), engine) as run:
        steps = finish(run)
    assert adopted(run) == good and [metrics["episodes/count"] for _, metrics in steps] == [8, 6]
    assert len(engine.rows) == 2 and all("SESAME" in byte_chat().decode(row.ids.tolist()) for row in engine.rows)
