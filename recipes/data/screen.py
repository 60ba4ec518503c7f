"""The tool of the recipe `screenshots`: a phone that draws its buttons, the one tapped last, and what was typed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from PIL import Image, ImageDraw

from verl_agentic import Call, Result, Task, Tool, ToolSession, ToolSpec, TypedFunction


class Screen(Tool):
    """A phone with the buttons of the task's column `buttons`."""

    name = "screen"
    is_environment = True

    def forks(self) -> Literal["copy"]:
        return "copy"

    async def setup(self) -> list[ToolSpec]:
        return [TypedFunction(action).spec for action in (Phone({}).tap, Phone({}).type_text)]

    async def open(self, task: Task, seed: int) -> ToolSession:
        phone = Phone(task.extra["buttons"])
        phone.opening_images = phone.screenshot().images
        return phone


@dataclass
class Phone(ToolSession):
    buttons: Mapping[str, Sequence[int]]
    tapped: str | None = None
    typed: str = ""

    async def call(self, call: Call) -> Result | str:
        return await TypedFunction(getattr(self, call.name)).call(call.arguments)

    def tap(self, x: int, y: int) -> Result:
        """Taps the screen."""
        self.tapped = next(
            (name for name, at in self.buttons.items() if max(abs(x - at[0]), abs(y - at[1])) <= 5), None
        )
        return self.screenshot()

    def type_text(self, text: str) -> Result:
        """Types into the field that was tapped last."""
        self.typed = text
        return self.screenshot()

    def screenshot(self) -> Result:
        draw = ImageDraw.Draw(picture := Image.new("RGB", (100, 100), "white"))
        draw.text((2, 0), self.typed, "black")
        for name, (x, y) in self.buttons.items():
            draw.rectangle((x - 5, y - 5, x + 5, y + 5), "orange" if name == self.tapped else "steelblue")
            draw.text((min(max(x, 18), 82), y + 6), name, "black", anchor="mt")
        return Result("", images=[picture])
