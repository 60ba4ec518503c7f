from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pydantic import PositiveInt

from verl_agentic import (
    Call,
    CallError,
    Result,
    Setup,
    Task,
    Tool,
    ToolSession,
    ToolSpec,
    TypedFunction,
    images_in,
    open_image,
)


class Zoom(Tool):
    """Crops one of the task's images, and shows the crop enlarged."""

    name = "zoom"

    scale: PositiveInt | None = None
    """The coordinate of an image's right and bottom edges, such as Qwen3-VL's 1000. By default they are in pixels."""
    size: PositiveInt = 512
    """The crop's longer side, in pixels."""

    def forks(self) -> Literal["stateless"]:
        return "stateless"

    def check(self, setup: Setup) -> None:
        if self.cache:
            raise ValueError("`cache` cannot apply: its results depend on the task")
        if setup.tasks and not any(images_in(task.prompt) for task in setup.tasks):
            raise ValueError("no task has an image")

    async def setup(self) -> list[ToolSpec]:
        return [_Lens(self, ()).function.spec]

    async def open(self, task: Task, seed: int) -> ToolSession:
        return _Lens(self, images_in(task.prompt))


@dataclass
class _Lens(ToolSession):
    tool: Zoom
    images: tuple[str, ...]

    @cached_property
    def function(self) -> TypedFunction:
        return TypedFunction(self.zoom)

    async def call(self, call: Call) -> Result | str:
        return await self.function.call(call.arguments)

    def zoom(self, left: float, top: float, right: float, bottom: float, image: int = 1) -> Result:
        """Shows a part of one of the task's images, enlarged."""
        if not 1 <= image <= len(self.images):
            raise CallError(f"the task has {len(self.images)} images")
        picture, box = open_image(self.images[image - 1]), (left, top, right, bottom)
        edges = [
            min(max(at * side / (self.tool.scale or side), 0), side)
            for at, side in zip(box, 2 * picture.size, strict=True)
        ]
        width, height = edges[2] - edges[0], edges[3] - edges[1]
        if min(width, height) < 1:
            limits = (self.tool.scale,) * 2 if self.tool.scale else picture.size
            raise CallError(f"the box is empty. The image goes from (0, 0) at the top left to {limits}")
        size = [
            max(round(side * self.tool.size / max(width, height)), self.tool.size // 64, 1) for side in (width, height)
        ]
        return Result("", images=[picture.resize((size[0], size[1]), box=(edges[0], edges[1], edges[2], edges[3]))])
