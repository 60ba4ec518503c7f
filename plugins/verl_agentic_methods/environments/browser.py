import importlib.util
from collections.abc import Awaitable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal
from urllib.parse import urljoin

from pydantic import DirectoryPath, NonNegativeFloat, PositiveInt

from verl_agentic import (
    Call,
    CallError,
    InfrastructureError,
    InputError,
    Result,
    Setup,
    Task,
    Tool,
    ToolSession,
    ToolSpec,
    TypedFunction,
    as_image,
)
from verl_agentic_methods._shared.loading import require_extra
from verl_agentic_methods._shared.tasks import column
from verl_agentic_methods.environments._chromium import FOLDER_SITE, Chromium, find_program, site_of
from verl_agentic_methods.environments._keys import seed_of, state_key


class Browser(Tool):
    """A page in Chromium, which the model sees as screenshots, and works by `click`, `type_text`, `press` and `scroll`.

    A task has the page in its column `url`. Its column `check` may have a JavaScript expression: once that is true, the
    episode ends with a reward of 1. Pages reach only `sites` and `folder`. A fork repeats the actions, and fails if a
    screenshot differs, so it needs pages that behave the same each time. Episodes share whatever a site's server keeps.
    """

    name = "browser"
    is_environment: ClassVar[bool] = True

    sites: tuple[str, ...] = ()
    """Those that pages may load from, such as `http://127.0.0.1:7770`."""
    folder: DirectoryPath | None = None
    """A folder of pages. A `url` without a site is a file in it."""
    width: PositiveInt = 1280
    """Of the window, in pixels."""
    height: PositiveInt = 720
    """Likewise."""
    settle: NonNegativeFloat = 0.1
    """Seconds between an action and its screenshot."""
    program: str | None = None
    """Chromium's, if it is not on PATH under a usual name."""
    concurrency: PositiveInt = 8
    """The most pages that load or act at once in a rollout worker."""

    def forks(self) -> Literal["replay"]:
        return "replay"

    def check(self, setup: Setup) -> None:
        require_extra("playwright", "browser")
        find_program(self.program)
        for task in setup.tasks:
            self.start_url(task)

    async def setup(self) -> list[ToolSpec]:
        self._chromium = Chromium(find_program(self.program), self.sites, self.pages())
        return [function.spec for function in _Tab(self, None, None).functions.values()]

    async def teardown(self) -> None:
        await self._chromium.stop()

    async def open(self, task: Task, seed: int) -> ToolSession:
        tab = _Tab(self, await self._chromium.new_page(self.width, self.height), task)
        try:
            await tab.page.goto(self.start_url(task))
            tab.opening = await self.begin(tab.page, task, seed)
            first = await tab.look()
        except BaseException:
            await tab.close()
            raise
        tab.opening_images, tab.state = first.images, first.state
        return tab

    def pages(self) -> Path | None:
        return self.folder

    def start_url(self, task: Task) -> str:
        url = urljoin(f"{FOLDER_SITE}/", given := str(column(task, "url")).strip())
        if site_of(url) not in {*map(site_of, self.sites), FOLDER_SITE}:
            raise InputError(f"task {task.id} starts at {site_of(url)}, which is not among its `sites`")
        if site_of(url) == FOLDER_SITE and not self.folder:
            raise InputError(f"task {task.id} starts at '{given}', which needs a `folder`, or a site as in http://...")
        return url

    async def begin(self, page: Any, task: Task, seed: int) -> str:
        """Makes a loaded page ready, and returns what the model is told beside its screenshot."""
        return ""

    async def outcome(self, page: Any, task: Task) -> float | None:
        """The reward, once the episode is over."""
        check = column(task, "check", None)
        return 1.0 if check and await page.evaluate(_CHECK, check) else None


_CHECK = """async (check) => {
  try { return Boolean(await (0, eval)(check)); }
  catch (error) { if (error instanceof SyntaxError) throw error; return false; }
}"""
"""It may name elements that the page does not have yet."""


class MiniWob(Browser):
    """MiniWoB++'s small web tasks. A row names one in `task`, such as `click-button`, and may have a `seed`.

    A success earns 1, however long it took, and a failure 0.
    """

    name = "miniwob"

    task: str | None = None
    """For rows that name none."""
    width: PositiveInt = 160
    """Of the window, in pixels."""
    height: PositiveInt = 210
    """Likewise."""

    def pages(self) -> Path:
        require_extra("miniwob", "browser")
        package: Any = importlib.util.find_spec("miniwob")
        return self.folder or Path(package.origin).with_name("html")

    def start_url(self, task: Task) -> str:
        name = str(column(task, "task", self.task) or column(task, "task")).strip()
        if not (self.pages() / "miniwob" / f"{name}.html").is_file():
            raise InputError(f"task {task.id} names '{name:.60}', which MiniWoB++ does not have")
        return f"{FOLDER_SITE}/miniwob/{name}.html"

    async def begin(self, page: Any, task: Task, seed: int) -> str:
        # Its clock would end the episode while the model thinks, and its panel of results lies beside the task.
        await page.add_style_tag(content="#reward-display, #click-canvas { display: none } html { overflow: hidden }")
        start = "seed => { Math.seedrandom(seed); core.EPISODE_MAX_TIME = 2 ** 31 - 1; core.startEpisodeReal(); }"
        await page.evaluate(start, seed_of(task, seed))
        await page.wait_for_function("() => WOB_TASK_READY")
        said = await page.evaluate("core.getUtterance()")
        return said["utterance"] if isinstance(said, dict) else said

    async def outcome(self, page: Any, task: Task) -> float | None:
        done, reward = await page.evaluate("[WOB_DONE_GLOBAL, WOB_RAW_REWARD_GLOBAL]")
        return max(float(reward), 0.0) if done else None


@dataclass
class _Tab(ToolSession):
    tool: Browser
    page: Any
    task: Any

    @cached_property
    def functions(self) -> dict[str, TypedFunction]:
        return {
            action.__name__: TypedFunction(action) for action in (self.click, self.type_text, self.press, self.scroll)
        }

    async def call(self, call: Call) -> Result | str:
        try:
            return await self.functions[call.name].call(call.arguments)
        except Exception as error:
            if not self.tool._chromium.is_running:
                raise InfrastructureError("Chromium has died") from error
            raise

    async def close(self) -> None:
        await self.page.context.close()

    async def click(self, x: float, y: float) -> Result:
        """Clicks at a point, in pixels from the top left."""
        if not (0 <= x < self.tool.width and 0 <= y < self.tool.height):
            raise CallError(f"the window is {self.tool.width} wide and {self.tool.height} high")
        return await self._after(self.page.mouse.click(x, y))

    async def type_text(self, text: str) -> Result:
        """Types into what was clicked last."""
        return await self._after(self.page.keyboard.type(text))

    async def press(self, key: str) -> Result:
        """Presses a key, such as Enter or Control+a."""
        return await self._after(self.page.keyboard.press(key))

    async def scroll(self, pixels: int) -> Result:
        """Scrolls down, or up if negative."""
        return await self._after(self.page.mouse.wheel(0, pixels))

    async def look(self) -> Result:
        image = as_image(await self.page.screenshot(animations="disabled"))
        return Result("", state=state_key(image), images=[image])

    async def _after(self, action: Awaitable[None]) -> Result:
        await action
        await self.page.wait_for_timeout(1000 * self.tool.settle)
        await self.page.wait_for_load_state()
        reward = await self.tool.outcome(self.page, self.task)
        return replace(await self.look(), reward=reward or 0.0, done=reward is not None)
