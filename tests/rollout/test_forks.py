"""A fork shares its parent's tokens and tool state up to a point, and nothing after it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

from tests.kit.mocks import ANSWER, Growing, Notebook, World
from tests.kit.reading import masked_text, response, row_ids, texts
from tests.kit.scripted import ScriptedGenerator, byte_chat, grow_groups, in_order, limits
from verl_agentic import Agent, StopReason
from verl_agentic.errors import TrainingError

BARE = {"name": "tags", "describe": False}


def writer(text, rng):
    """Makes notes and then answers, going on from wherever its turn stands."""
    begun = text.rpartition("assistant\n")[2].rpartition("</result>")[2]
    notes = [f"<note>{letter}</note>" for letter in "abcdef"]
    turn = rng.choice([turn for turn in [*notes, ANSWER, ANSWER] if turn.startswith(begun)])
    return turn.removeprefix(begun) + " and on it goes"


def grow(function, script=writer, **keys):
    (group,) = grow_groups(script, strategy=Growing(function=function), **{"tools": [Notebook()], **keys})
    return group


MOVES = st.tuples(
    st.sampled_from(["step", "finish", "turns", "tokens", "all"]), st.integers(0, 99), st.integers(0, 999)
)


@pytest.mark.parametrize("forking", ["copy", "replay"])
@given(
    moves=st.lists(MOVES, min_size=6, max_size=25),
    placement=st.sampled_from(["inline", "message"]),
    budget=st.sampled_from([60, 2048]),
    kind=st.sampled_from([Notebook, World]),
)
def test_random_trees(forking, moves, placement, budget, kind):
    notebook, generator = kind(forking=forking), ScriptedGenerator(writer)

    async def strategy(tree):
        await tree.start().step()
        for move, who, where in moves:
            live = tree.episodes[who % len(tree.episodes)]
            others = {other: response(other.episode.turns) for other in tree.episodes if other is not live}
            if move in ("step", "finish"):
                await getattr(live, move)()
            elif move == "turns":
                live.fork(turns=where % (len(live.episode.turns) + 1))
            elif move == "tokens" and len(cuts := live.episode.positions + 1):
                live.fork(tokens=int(cuts[where % len(cuts)]))
            else:
                live.fork()
            assert all(response(other.episode.turns) == before for other, before in others.items())
        return tree.episodes

    manager = {**BARE, "placement": placement}
    group = grow(strategy, generator, tools=[notebook], tool_manager=manager, options=limits(budget), max_turns=4)
    by_id = {episode.id: episode for episode in group.episodes}
    assert len(by_id) == len(group.episodes) and not group.failed
    for episode in group.episodes:
        if parent := episode.parent:
            shared = response(episode.turns)[: parent.tokens]
            assert shared == response(by_id[parent.id].turns)[: parent.tokens] and len(shared) == parent.tokens
        notes = [call.arguments["text"] for turn in episode.turns for call in turn.calls]
        assert texts(episode) == ["".join(notes[: index + 1]) for index in range(len(notes))]
        assert [turn.state for turn in episode.turns[1:]] == texts(episode)[: len(episode.turns) - 1]
        assert masked_text(episode.turns, 1) == "".join(turn.text for turn in episode.turns)
        assert episode.tokens <= budget and len(episode.turns) <= 4
        assert (episode.answer == "5") == (episode.stop is StopReason.ANSWER)
    rows = [row_ids(episode.turns) for episode in group.episodes]
    assert all(any(row[: len(prompt)] == prompt for row in rows) for prompt, _ in generator.requests)
    assert group.generated_tokens <= sum(episode.action_tokens for episode in group.episodes)
    assert all(session.closed == 1 for session in notebook.sessions)


def forking_at(**where):
    async def strategy(tree):
        root = await tree.start().finish()
        return [root, root.fork(**where)]

    return strategy


def test_a_fork_inside_a_stop_tag_stops_when_it_is_complete():
    script = in_order("<note>a</note>", ANSWER, "te> and on it goes", ANSWER)
    group = grow(forking_at(tokens=len("<note>a</no")), script)
    assert texts(group.episodes[1]) == ["a"]
    assert group.generated_tokens == len("<note>a</note>" + "te>") + 2 * len(ANSWER)


def test_a_fork_shares_its_parents_segment_objects():
    root, child = grow(forking_at(turns=1), in_order("<note>a</note>", ANSWER, ANSWER)).episodes
    assert child.turns[0] is not root.turns[0] and child.turns[0].segments == root.turns[0].segments


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"tokens": 16}, "inside an observation"),
        ({"tokens": 999}, "999 tokens of 50"),
        ({"turns": -1}, "-1 turns of 2"),
        ({"turns": 1, "tokens": 1}, "either"),
    ],
)
def test_a_fork_that_cannot_be_is_refused(where, message):
    with pytest.raises(ValueError, match=message):
        grow(forking_at(**where), in_order("<note>a</note>", ANSWER))


def test_a_replay_that_diverges_fails_the_fork():
    notebook = Notebook(forking="replay", drifts=True)
    group = grow(forking_at(turns=1), in_order("<note>a</note>", ANSWER, "<note>b</note>"), tools=[notebook])
    assert [episode.id for episode in group.episodes] == ["0"]
    assert "replaying a call" in group.failed[0].labels["failure"]
    assert [session.closed for session in notebook.sessions] == [1, 1]


def test_a_tool_that_cannot_fork_stops_the_run():
    script = in_order("<note>a</note>", ANSWER, "<note>b</note>")
    with pytest.raises(TrainingError, match="tool 'note' cannot follow a fork"):
        grow(forking_at(turns=1), script, tools=[Notebook(forking="never")])


def test_a_fork_inherits_the_calls_made():
    script = in_order("<note>a</note>", ANSWER, "<note>b</note>", ANSWER)
    _, child = grow(forking_at(turns=1), script, tool_manager={"name": "tags", "max_calls": 1}).episodes
    assert "limit of 1 calls" in texts(child)[1]


def test_a_fork_of_an_answer_goes_on_only_after_a_reply():
    async def strategy(tree):
        root = await tree.start().finish()
        same, corrected = root.fork(), root.fork()
        corrected.reply([{"role": "user", "content": "No."}])
        return [root, same, corrected]

    root, same, corrected = grow(strategy, in_order("4", "5"), tool_manager={**BARE, "answer_tag": None}).episodes
    assert [root.answer, same.answer, corrected.answer] == ["4", "4", "5"]
    assert root.turns[0].observation is None
    assert masked_text(corrected.turns, 0) == "\n<|im_start|>user\nNo.<|im_end|>\n<|im_start|>assistant\n"


def test_a_fork_in_a_later_row_samples_from_that_rows_context():
    class Forgetful(Agent):
        name = "forgetful"

        async def step(self, live):
            await live.generate([{"role": "user", "content": f"Round {len(live.episode.turns)}"}], role="worker")
            if len(live.episode.turns) == 2:
                live.end()

    generator = ScriptedGenerator(in_order("ab", "cd", "e"))
    _, child = grow(forking_at(tokens=4), generator, agent=Forgetful()).episodes
    assert byte_chat().decode(generator.requests[-1][0]).endswith("Round 1<|im_end|>\n<|im_start|>assistant\nc")
    assert [[(turn.text, turn.role) for turn in row] for row in child.rows()] == [
        [("ab", "worker")],
        [("ce", "worker")],
    ]


def test_a_fork_of_whole_turns_has_no_turn_that_is_cut_off():
    async def strategy(tree):
        root = await tree.start().finish()
        fresh = [tree.start(), root.fork(turns=1), root.fork(tokens=2)]
        assert [live.turn_cut_off for live in [root, *fresh]] == [True, False, False, False]
        return [root]

    grow(strategy, in_order("<note>a</note>", "x" * 30), max_turn_tokens=20)


class WritesFirst(Agent):
    name = "writes_first"

    texts: list[str] = Field(["abcd", "abcd"])

    async def step(self, live):
        if not live.episode.turns:
            await live.write(self.texts.pop(), trained=True)
        else:
            await live.generate([{"role": "user", "content": "Next."}])
            live.end()


@pytest.mark.parametrize("tokens", [2, 5])
def test_a_fork_in_a_written_turn_has_that_turn_once(tokens):
    _, child = grow(forking_at(tokens=tokens), in_order("x", "y"), agent=WritesFirst()).episodes
    assert [turn.text for turn in child.turns] == ["abcd", "y"]
    written = [token for segment in child.turns[0].action for token in segment.ids]
    assert byte_chat().decode(written) == "abcd<|im_end|>"


def test_a_fork_in_a_written_turn_cannot_have_other_text():
    with pytest.raises(TrainingError, match="agent 'writes_first' cannot write other text"):
        grow(forking_at(tokens=2), in_order("x"), agent=WritesFirst(texts=["other", "abcd"]))
