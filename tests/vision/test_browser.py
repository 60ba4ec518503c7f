"""The browser, on MiniWoB++ and on pages of our own, in a real Chromium."""

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import psutil
import pytest

from tests.kit.scripted import grow_groups, in_order, task
from tests.kit.tiny_vision import seeing_chat
from tests.tools.helpers import ForkAfterOneTurn, call_directly, children
from verl_agentic import Call, InfrastructureError, InputError, Setup, open_image
from verl_agentic_methods.environments.browser import Browser, MiniWob

pytestmark = pytest.mark.slow


def in_session(tool, own, play):
    async def run():
        await tool.setup()
        try:
            return await play(lambda seed=0: tool.open(own, seed))
        finally:
            await tool.teardown()

    return asyncio.run(run())


def button_in(image):
    """`click-test` has one grey button, under its instruction."""
    rows, columns = np.nonzero(np.asarray(open_image(image).convert("L"))[55:, 5:-5] < 250)
    return {"x": int(np.median(columns)) + 5, "y": int(np.median(rows)) + 55}


def test_miniwob_is_solved_from_its_screenshot_alone():
    async def play(start):
        first, same, other = await start(1), await start(1), await start(2)
        assert first.opening == "Click the button." and open_image(first.opening_images[0]).size == (160, 210)
        assert first.opening_images == same.opening_images != other.opening_images
        missed = await first.call(Call("click", {"x": 2, "y": 2}))
        hit = await first.call(Call("click", button_in(first.opening_images[0])))
        return [(result.reward, result.done) for result in (missed, hit)]

    assert in_session(MiniWob(), task(task="click-test"), play) == [(0, False), (1, True)]


def test_a_fork_goes_on_from_the_same_page_and_nothing_is_left_running(model_of, tmp_path):
    (tmp_path / "form.html").write_text("<input style='position: fixed; inset: 0'>")
    own, before = task(url="form.html", check="document.querySelector('input').value == 'ab'"), children()
    keys = {"tools": [Browser(folder=tmp_path, width=64, height=32)], "chat": seeing_chat(model_of("qwen3_vl"))}
    script = in_order(
        '<click>{"x": 9, "y": 9}</click>', *(f"<type_text>{text}</type_text>" for text in ("ab", "a", "b"))
    )
    (group,) = grow_groups(script, [own], strategy=ForkAfterOneTurn(), **keys)
    assert [(len(each.turns), each.total_reward) for each in group.episodes] == [(2, 1), (3, 1)]
    assert children() <= before


def test_a_page_reaches_only_the_recipes_sites(tmp_path):
    asked = []

    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        def log_message(self, *_):
            pass

    (tmp_path / "secret.txt").write_text("secret")
    (pages := tmp_path / "pages").mkdir()
    with HTTPServer(("127.0.0.1", 0), Site) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        (pages / "a.html").write_text(
            f"<img src='{site}/image'><a href='{site}/link' style='position: fixed; inset: 0'>"
        )
        own = task(url="a.html", check="fetch('/..%2Fsecret.txt').then((response) => response.ok)")
        (result,) = call_directly(Browser(folder=pages), "click", {"x": 9, "y": 9}, task=own)
        assert not asked and not result.done
        call_directly(Browser(folder=pages, sites=[site]), "click", {"x": 9, "y": 9}, task=task(url=f"{site}/start"))
        assert "/start" in asked
        server.shutdown()


def test_a_dead_browser_is_the_infrastructures_fault_and_the_next_episode_gets_a_new_one():
    async def play(start):
        before = children()
        tab = await start()
        for pid in children() - before:
            if "chrom" in (process := psutil.Process(pid)).name():
                process.kill()
        with pytest.raises(InfrastructureError):
            await tab.call(Call("click", {"x": 2, "y": 2}))
        return (await start()).opening

    assert in_session(MiniWob(task="click-test"), task(), play) == "Click the button."


@pytest.mark.parametrize(
    ("tool", "columns", "cause"),
    [
        (MiniWob(), {"task": "clik-test"}, "does not have"),
        (Browser(), {"url": "http://127.0.0.1:9/"}, "not among its `sites`"),
        (Browser(), {"url": "a.html"}, "needs a `folder`"),
    ],
)
def test_a_task_that_cannot_start_is_refused_before_the_run(tool, columns, cause):
    with pytest.raises(InputError, match=cause):
        tool.check(Setup(tasks=[task(**columns)]))
