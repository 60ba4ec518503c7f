"""Users' turns, guards' decisions and a workspace's diff, in a real Chromium."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.guards.helpers import ALLOW, Deciding, line, noting
from tests.kit.scripted import TASK, byte_chat, grow_groups, in_order
from tests.viewer.pages import MARKUP
from verl_agentic import Call, Environment, EnvironmentBuilder, Episode, Group, Observation, Result, Turn, Verdict
from verl_agentic.runs.folder import RunFolder
from verl_agentic.viewer.trees import details

DIFF = f"--- a/shop.sql\n+++ b/shop.sql\n@@ -1,2 +1,2 @@\n--- an old comment\n+{MARKUP}\n SELECT 1;\n"


class Talking(Environment):
    async def step(self, turn):
        if turn.speech == "Which order?":
            return Observation([{"role": "user", "content": f"The red one. {MARKUP}"}])
        observation = await self.inner.step(turn)
        return observation and Observation([*observation.reply, {"role": "user", "content": "Thank you."}])


class Customer(EnvironmentBuilder):
    name = "customer"

    def build(self, tools, task, seed):
        return Talking(tools)


def decide(call, history):
    refusal = Verdict("refuse", f"ask first. {MARKUP}", details={"rule": MARKUP})
    return {"all": refusal, "cash": Verdict("resample", "never in cash.")}.get(call.arguments["text"], ALLOW)


@pytest.fixture
def run(tmp_path):
    script = in_order(line("refund", "all"), "Which order?", line("refund", "cash"), line("refund", "red"), "5")
    keys = {"environment": Customer(), "guards": [Deciding(decide=decide)], **noting([], refund="done")}
    with ThreadPoolExecutor() as threads:  # Playwright's event loop runs in this one.
        groups = threads.submit(grow_groups, script, **keys).result()
    groups[0].episodes[0].labels["diff"] = DIFF
    folder = RunFolder(tmp_path / "run")
    folder.add_episodes(groups, 1, validating=False)
    folder.add_metrics(1, {"reward/mean": 0.8})
    byte_chat().tokenizer.backend_tokenizer.save(str(folder.tokenizer))
    return folder


@pytest.mark.slow
def test_they_are_shown_as_text_and_can_be_searched(page, run, serve):
    page.goto(serve(run))
    expect(page.locator("#episode > .user pre")).to_have_text([f"The red one. {MARKUP}", "Thank you."])
    expect(page.locator(".turn > .message")).to_have_count(0)
    heads = ["refuserefundby deciding", "resamplerefundby decidingrejected sample 0/r0", "allowrefundby deciding"]
    expect(page.locator(".decision .head")).to_have_text(heads)
    expect(page.locator(".turn").first.locator(".decision pre")).to_contain_text([MARKUP, MARKUP])
    expect(page.locator(".diff summary")).to_have_text("Changes to the workspace: +1 -1")
    expect(page.locator("[data-line=removed]")).to_have_text("--- an old comment")
    assert page.locator(".diff pre").text_content() == DIFF
    expect(page.locator(".outcome")).not_to_contain_text("diff")
    for text, found in [("an old comment", 1), ("never in cash", 2), ("The red one", 2)]:
        page.fill("#text", text)
        expect(page.locator("#matches span")).to_have_text(f"{found} of 2 episodes")
    page.get_by_role("button", name="rejected sample 0/r0").click()
    expect(page.locator("#episode-name")).to_have_text("Episode 0/r0")
    expect(page.locator(".call")).to_contain_text('"cash"}not run')


@pytest.mark.parametrize(
    ("texts", "own"), [(["<r>a</r><r>b</r>"], []), (["a", "b"], []), (["a b", "And a b?"], [1]), (["a", "b", "c"], [2])]
)
def test_results_in_a_users_message_are_not_a_users_turn(texts, own):
    reply = [{"role": "user", "content": text} for text in texts]
    turn = Turn(calls=[Call("f")] * 2, results=[Result("a"), Result("b")], reply=reply)
    assert details(Group(TASK, [Episode("0", [turn])]), None)["episodes"][0]["turns"][0]["userTurns"] == own


def test_other_labels_of_those_names_stay_labels():
    (shown,) = details(Group(TASK, [Episode("0", labels={"diff": 0.5, "guard_decisions": [1]})]), None)["episodes"]
    assert (shown["labels"], shown["diff"]) == ({"diff": "0.5", "guard_decisions": "[1]"}, None)
