"""Images from tools and agents, in an episode's tokens and in its file."""

import asyncio
import json
import pickle
import sys
from types import SimpleNamespace

import pytest
from omegaconf import OmegaConf

from tests.kit.scripted import play
from tests.kit.side_server import server  # noqa: F401
from tests.kit.tiny_vision import picture, seeing_chat
from tests.own_agent.playing import converse, saying
from tests.tools.helpers import tagged
from tests.vision.camera import grow, question
from verl_agentic import Guide, InputError, Result, Tool, images_in, open_image
from verl_agentic.adapter.from_verl.tools import VerlTools
from verl_agentic.adapter.server_generator import ServerGenerator
from verl_agentic.rollout.generator import Sampling
from verl_agentic.runs.episodes import read_groups, write_groups
from verl_agentic.training.rows import episode_rows
from verl_agentic_methods.environments.gym import Gym
from verl_agentic_methods.tools.mcp import Mcp

pytestmark = pytest.mark.slow

A, B, C = picture(0), picture(1), picture(2)


@pytest.fixture
def chat(model_of):
    return seeing_chat(model_of("qwen3_vl"))


class Look(Tool):
    name = "look"

    async def run(self, seed: int):
        return open_image(picture(seed)) if seed >= 0 else Result("", images=[b"junk"])


def seen(episode):
    return [row.images for row in episode_rows(episode)]


def test_a_function_may_return_a_picture_and_a_bad_one_is_its_error(chat):
    episode = play(tagged("look", 1, -1), tools=[Look()], chat=chat)
    assert seen(episode) == [(B,)]
    assert "not an image" in episode.turns[1].results[0].text
    (row,) = episode_rows(episode)
    assert not row.actions[row.ids[row.prompt_length :] == chat.vision.image_id].any()


def test_a_model_that_cannot_see_stops_the_run():
    with pytest.raises(InputError, match="was to be shown an image, but only"):
        play(tagged("look", 1), tools=[Look()])


def test_an_agent_may_keep_only_its_last_images(chat):
    episode = play(tagged("look", 0, 1, 2), tools=[Look()], chat=chat, agent={"name": "react", "max_images": 2})
    assert seen(episode) == [(A, B), (B, C)]
    assert "[an earlier image]" in chat.decode(episode.turns[-1].prompt.ids)


def test_a_row_that_a_note_starts_keeps_the_images_so_far(chat):
    class Counting(Guide):
        name = "counting"

        async def note(self, episode, tree):
            return f"Turn {len(episode.turns)}."

    episode = play(tagged("look", 0, 1), tools=[Look()], chat=chat, guides=[Counting()], tasks=[question(0)])
    first = picture(10)
    assert seen(episode) == [(first,), (first, A), (first, A, B)]


def test_gymnasiums_frames(chat, tmp_path):
    (file := tmp_path / "screen.py").write_text(
        "import numpy as np\n"
        "class Screen:\n"
        "    def reset(self, seed): return {'goal': 'Go.', 'view': np.full((32, 32, 3), 1, np.uint8)}, {}\n"
        "    def step(self, action): return np.full((32, 32, 3), 2, np.uint8), 0, False, False, {}\n"
        "    def render(self): return np.full((32, 32, 3), 3, np.uint8)\n"
    )
    episode = play(tagged("act", "on"), tools=[Gym(path=str(file), factory="Screen", frames=True)], chat=chat)
    assert [open_image(image).getpixel((0, 0))[0] for image in seen(episode)[0]] == [1, 3, 2, 3]
    assert episode.turns[0].context[-1]["content"] == '{"goal": "Go."}'


def test_an_mcp_servers_image_is_shown_to_a_model_that_can_see_and_named_to_another(chat, tmp_path):
    open_image(A).save(tmp_path / "a.png")
    (file := tmp_path / "server.py").write_text(
        "from mcp.server.mcpserver import Image, MCPServer\n"
        "server = MCPServer('test', log_level='CRITICAL')\n"
        "@server.tool()\n"
        "def look(path: str): return Image(path=path)\n"
        "server.run()\n"
    )
    for own, expected in ((chat, (A,)), (None, ())):
        episode = play(tagged("look", tmp_path / "a.png"), tools=[Mcp(command=[sys.executable, str(file)])], chat=own)
        assert (seen(episode), episode.turns[0].results[0].text) == ([expected], "[image]")


def test_a_tool_of_verls_may_return_an_image(chat, tmp_path):
    open_image(A).save(tmp_path / "a.png")
    (file := tmp_path / "tools.py").write_text(
        "from PIL import Image\n"
        "from verl.tools.function_tool import function_tool\n"
        "from verl.tools.schemas import ToolResponse\n"
        "@function_tool\n"
        "def look(path: str):\n"
        '    """Looks.\\n\\n    Args:\\n        path: A file.\\n    """\n'
        "    return ToolResponse(text='Here', image=[Image.open(path)])\n"
    )
    episode = play(tagged("look", tmp_path / "a.png"), tools=[VerlTools(path=str(file))], chat=chat)
    assert (seen(episode), episode.turns[0].results[0].text) == ([(A,)], "Here")


def test_an_agent_of_ones_own_sends_images_in_any_api(chat):
    def solve(clients):
        first = [
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": A}}, {"type": "text", "text": "?"}]}
        ]
        said = clients.chat(messages=first).choices[0].message
        clients.chat(
            messages=[*first, said, {"role": "user", "content": [{"type": "image_url", "image_url": {"url": B}}]}]
        )
        clients.respond([{"role": "user", "content": [{"type": "input_image", "image_url": B}]}])
        source = {"type": "base64", "media_type": "image/png", "data": C.partition(",")[2]}
        clients.message([{"role": "user", "content": [{"type": "image", "source": source}]}])

    episode = converse(solve, saying(*"1234", chat=chat), tool_manager={"name": "tags"})
    assert seen(episode) == [(A, B), (B,), (C,)]
    assert episode.turns[0].context[-1]["content"] == "\ufffc?"


def test_a_tree_is_sent_and_stored_with_each_image_once(model_of, tmp_path):
    (group,) = grow(model_of("qwen3_vl"), tasks=1)
    write_groups(file := tmp_path / "episodes.jsonl", [group], step=1)
    images = {image for episode in group.episodes for image in images_in(episode.messages())}
    assert len(images) > 1
    assert all(file.read_text().count(image) == pickle.dumps(group).count(image.encode()) == 1 for image in images)
    (read,) = read_groups(file)
    assert read.task == group.task
    for ours, theirs in zip(group.episodes, read.episodes, strict=True):
        assert (seen(ours), ours.messages()) == (seen(theirs), theirs.messages())
        assert [turn.results for turn in ours.turns] == [turn.results for turn in theirs.turns]


def test_verls_server_gets_one_token_and_the_pixels_for_each_image(path):
    chat, asked = seeing_chat(path), {}

    async def generate(route, **request):
        asked.update(request)
        return SimpleNamespace(token_ids=[1], log_probs=[0.0], stop_reason="length", extra_fields={})

    rollout = OmegaConf.create({"actor_rollout_ref": {"rollout": {"name": "vllm"}}})
    messages = [{"role": "user", "content": "?", "images": [A, B]}]
    prompt = chat.segment("prompt", text := chat.render(messages), messages)
    generator = ServerGenerator(SimpleNamespace(config=rollout, generate=generate))
    asyncio.run(generator.generate(prompt.ids, Sampling(1, images=chat.images(prompt.images)), "route"))
    assert asked["prompt_ids"] == chat.encode_rendered(text)
    assert asked["image_data"] == [open_image(A), open_image(B)]


def test_a_served_model_gets_images_as_parts_and_those_of_results_from_the_user(server):  # noqa: F811
    server.fault = lambda request: (200, json.dumps({"choices": [{"message": {"content": "Red."}}]}))
    assert asyncio.run(server.model.chat([{"role": "tool", "content": "ok", "images": [A]}], max_tokens=4)) == "Red."
    shown = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": A}}]}
    assert server.requests[0]["messages"] == [{"role": "tool", "content": "ok"}, shown]
