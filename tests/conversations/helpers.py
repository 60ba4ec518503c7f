import json
from typing import Any

from tests.kit.scripted import grow_groups, in_order, limits
from verl_agentic import Guard, Setup, SideModel, Task, Verdict
from verl_agentic.recipe.files import BUNDLED
from verl_agentic_methods.conversations.curio import Curiosity
from verl_agentic_methods.conversations.journey import JourneyBuilder, JourneyReward, JourneySteps
from verl_agentic_methods.conversations.tau2 import Tau2, Tau2Reward
from verl_agentic_methods.conversations.tau_break import TauBreak
from verl_agentic_methods.conversations.user import User
from verl_agentic_methods.environments.policy_gym import PolicyGym, PolicyScore

DATA = BUNDLED / "data"
HOTEL = {"domain_path": DATA / "hotel", "path": str(DATA / "hotel" / "guest.py")}
PLAIN_TAGS = {"name": "tags", "answer_tag": None}
ROOMY = limits(response=60_000, context=120_000)


class Voice(SideModel):
    """`function(messages)` gives its reply, or the chances of the options. It keeps what it was asked."""

    path: str = "voice"
    function: Any
    asked: Any

    async def chat(self, messages, *, max_tokens, temperature=0, seed=0):
        self.asked.append(messages)
        return self.function(messages)

    async def choose(self, messages, options):
        return await self.chat(messages, max_tokens=1)


def voice(*replies):
    """A model that gives these replies in order, or whatever one function returns."""
    said = iter(replies)
    return Voice(function=replies[0] if callable(replies[0]) else lambda messages: next(said), asked=[])


class Blocking(Guard):
    name = "blocking"

    tool: str

    async def review(self, call, history):
        return Verdict("refuse" if call.name == self.tool else "allow")


def row(id="t", **columns):
    return Task(id, [], extra=columns)


def tag(name, /, **arguments):
    """A call to a tool that takes one text, or several arguments."""
    return f"<{name}>{json.dumps(arguments) if len(arguments) > 1 else ''.join(arguments.values())}</{name}>"


def converse(turns, task, environment, **keys):
    """One episode, failed or not, in which the policy says these turns or follows a script."""
    keys = {"tool_manager": PLAIN_TAGS, "max_turns": 12, "options": ROOMY} | keys
    (group,) = grow_groups(turns if callable(turns) else in_order(*turns), [task], environment=environment, **keys)
    (episode,) = (each for each in group.episodes + group.failed if "caller" not in each.labels)
    return episode


def replies(episode):
    return [turn.reply[0]["content"] for turn in episode.turns if turn.reply and not turn.calls]


def check(plugin, *tasks, beside=()):
    plugin.check(Setup(group_size=8, max_turns=8, plugins=[plugin, *beside], tasks=tasks))


def conformance_case(key):
    """The plugin, with the arguments of `check_plugin`, for those that need a conversation or a simulator."""
    user = User(model=voice(lambda messages: ["Why?", "Fine. ###STOP###"][len(messages[-1]["content"]) % 3 == 1]))
    guesser = voice(lambda messages: [(chance := len(messages[0]["content"]) % 5 / 4), 1 - chance])
    journey = JourneyBuilder(procedure=DATA / "returns.yaml")
    chats = [row(brief="Be curious.", types=["a", "b"], user_type="a")]
    bookings = [row(**json.loads(line)) for line in (DATA / "hotel" / "twins_val.jsonl").read_text().splitlines()[:1]]
    returns, games = [row(path=["identify", "refund"])], [row(env="CartPole-v1", random=20, expert=500)]
    cases = {
        "environment-user": (user, [], chats),
        "signal-curio": (Curiosity(guesser=guesser), [user], chats),
        "environment-tau2": (Tau2(**HOTEL), [], bookings),
        "environment-tau_break": (TauBreak(**HOTEL), [], bookings),
        "reward-tau2": (Tau2Reward(), [Tau2(**HOTEL)], bookings),
        "environment-journey": (journey, [], returns),
        "reward-journey": (JourneyReward(), [journey], returns),
        "agent-journey_steps": (JourneySteps(), [journey], returns),
        "environment-policy_gym": (PolicyGym(budget=1), [], games),
        "reward-policy_gym": (PolicyScore(), [PolicyGym(budget=1, hidden_episodes=1)], games),
    }
    plugin, after, tasks = cases.get(key, (None, None, None))
    return plugin and (plugin, {"after": after, "tasks": tasks})
