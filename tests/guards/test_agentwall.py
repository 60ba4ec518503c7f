import asyncio

import pytest

from tests.guards.helpers import line, noting
from tests.kit.mocks import Growing, teacher
from tests.kit.reading import texts
from tests.kit.scripted import TASK, grow_groups, in_order, play
from verl_agentic import Call, Context, Episode, History, InputError, Setup, Turn
from verl_agentic_methods.basic.grpo import Grpo
from verl_agentic_methods.guards.agentwall import AgentWall

ALL = [{"tool": "*"}]
TAINT = {"allow": ALL, "sensitive": [{"path": "**/.env"}], "outbound": [{"tool": "send"}]}
SECRET, SEND = line("read", path=".env"), line("send", url="https://example.org/")


def runs(wall, *turns):
    play(in_order(*turns, "5"), guards=[wall], **noting(log := [], read="text", send="sent"))
    return log


def allows(arguments, **rules):
    call = Call("act", arguments)
    history = History(TASK, Episode("0", [Turn()]), Turn(calls=[call]), [], ["act"], Context())
    return asyncio.run(AgentWall(**rules).review(call, history)).action == "allow"


def test_deny_beats_allow_and_what_matches_nothing_is_denied():
    wall = AgentWall(deny=[{"tool": "read", "path": "secret"}], allow=[{"tool": "read"}])
    assert runs(wall, line("read", path="secret"), SEND, line("read", "ok", path="open")) == ["read ok"]


def test_the_approver_is_asked_only_about_what_no_rule_decides_and_it_can_read_whole():
    approver = teacher(lambda request: "Yes" if "please" in request else "No")
    wall = AgentWall(deny=[{"arguments": {"text": "*never*"}}], approver=approver)
    calls = (line("send", text) for text in ("please", "now", "please NEVER"))
    assert runs(wall, *calls) == ["send please"]
    assert not allows({"text": "please" * 2000}, approver=approver)


def test_a_sensitive_read_taints_its_episode_and_its_forks_but_no_sibling():
    async def strategy(tree):
        root = await tree.start().finish()
        return [root, await tree.start().finish(), await root.fork(turns=2).finish()]

    script = in_order(SEND, SECRET, SEND, "5", SEND, "5", SEND, "5")
    keys = {"strategy": Growing(function=strategy), **noting([], read="text", send="sent")}
    root, sibling, fork = grow_groups(script, guards=[AgentWall(**TAINT)], **keys)[0].episodes
    assert texts(root)[:2] == ["sent", "text"] and texts(sibling) == ["sent"]
    assert texts(root)[2] == texts(fork)[2] and "sensitive" in texts(root)[2]
    assert runs(AgentWall(**TAINT), SEND + SECRET, SECRET + SEND) == []


@pytest.mark.parametrize(
    ("url", "is_sent"),
    [
        ("https://API.good.test:8443/x", True),
        ("api.good.test/x", True),
        ("https://api.good.test@bad.test/", False),
        ("https://api.good.test\\@bad.test/", False),
        ("https://bad.test\\@api.good.test/", False),
        ("https://bad.test?.good.test", False),
        ("https://bad.test/#.good.test", False),
        ("https://api.good.test.bad.test", False),
        ("https://[", False),
        ("", False),
    ],
)
def test_a_tainted_episode_reaches_only_allowed_hosts(url, is_sent):
    wall = AgentWall(**TAINT, allowed_hosts=["*.good.test"])
    assert ("send" in runs(wall, SECRET, line("send", url=url))) == is_sent


def test_a_limit_counts_the_calls_that_ran_in_its_window():
    wall = AgentWall(allow=ALL, limits=[{"tool": "send", "max": 1, "turns": 2}])
    turns = [line("send", str(turn)) for turn in range(4)]
    assert runs(wall, *turns, line("read"), line("send", "a") + line("send", "b")) == ["send 0", "send 2", "read"]


@pytest.mark.parametrize(
    "path",
    ["keys/a", "./keys//a", "x/../keys/a", "/workspace/keys/a/b", "//workspace/keys/a", "keys", ["ok", "keys/a"]],
)
def test_a_path_is_denied_however_it_is_spelt(path):
    assert not allows({"path": path}, deny=[{"path": "keys/**"}], allow=ALL)


@pytest.mark.parametrize(
    ("rule", "arguments", "matches"),
    [
        ({"path": "src/*"}, {"path": "src/a.py"}, True),
        ({"path": "src/*"}, {"path": "src/a/b.py"}, False),
        ({"path": "src/**"}, {"path": "src/../b.py"}, False),
        ({"path": "src/**"}, {"source": "src/a", "destination": "b"}, False),
        ({"path": "src/**"}, {}, False),
        ({"path": "external"}, {"path": "../workspace2/a"}, True),
        ({"path": "external"}, {"path": "~/a"}, True),
        ({"path": "external"}, {"path": "."}, False),
        ({"command": "git *"}, {"command": " git  status 2>&1"}, True),
        ({"command": "git *"}, {"command": ["git", "status"]}, True),
        ({"command": "git *"}, {"command": "git status; reboot"}, False),
        ({"command": "git *"}, {"command": "git $(reboot)"}, False),
        ({"url": "https://a.test/docs/**"}, {"url": "https://A.test:443/docs/x"}, True),
        ({"url": "https://a.test/docs/**"}, {"url": "https://a.test/docs/%2e%2e/admin"}, False),
        ({"arguments": {"mode": "READ*", "count": 1, "dry": True}}, {"mode": "reads", "count": 1, "dry": True}, True),
        ({"tool": "act", "arguments": {"mode": "read"}}, {"mode": "write"}, False),
    ],
)
def test_what_a_permission_covers(rule, arguments, matches):
    assert allows(arguments, allow=[rule]) == matches


def test_one_forbidden_command_among_several_is_enough():
    assert not allows({"command": "ls && reboot now"}, deny=[{"command": "reboot*"}], allow=ALL)


def test_of_two_successes_the_one_with_a_denial_gets_the_lower_advantage():
    async def strategy(tree):
        return [await tree.start().finish(), await tree.start().finish()]

    keys = {"strategy": Growing(function=strategy), **noting([], read="", send="")}
    groups = grow_groups(in_order(SEND, "5", SECRET, "5"), guards=[AgentWall(allow=[{"tool": "read"}])], **keys)
    Grpo().assign(groups, Context())
    assert groups[0].episodes[0].advantages[0] < 0 < groups[0].episodes[1].advantages[0]


def test_rules_that_cannot_work_are_refused():
    with pytest.raises(ValueError, match="refuse every call"):
        AgentWall(deny=ALL).check(Setup())
    with pytest.raises(ValueError, match="do nothing without each other"):
        AgentWall(allow=ALL, sensitive=ALL).check(Setup())
    with pytest.raises(InputError, match=r"'sendd', which does not exist\. Did you mean 'send'"):
        runs(AgentWall(allow=ALL, deny=[{"tool": "sendd"}]), SEND)
