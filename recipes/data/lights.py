"""A walk through three gates. Each opens to the colour of its lamp, which only a picture shows."""

import random
import re
from typing import Self

from PIL import Image, ImageDraw

from verl_agentic import Environment, EnvironmentBuilder, Episode, Message, Observation, Task, Turn, Verifier

GATES = 3
QUESTION = "\ufffcName the color of the circle."
COLOURS = ("red", "green", "blue")


class Lights(EnvironmentBuilder):
    """Each turn shows a lamp. A reply that starts with its colour earns a little, and any other ends the walk."""

    name = "lights"
    opens_episodes = True

    blank: bool = False
    """Shows empty pictures, which leave only guessing."""

    def build(self, tools: Environment, task: Task, seed: int) -> Environment:
        return Walk(tools, task.extra["seed"], self.blank)


class Arrived(Verifier):
    """1 if every gate opened."""

    name = "arrived"

    async def verify(self, episode: Episode, task: Task) -> float:
        return float(sum(turn.reward > 0 for turn in episode.turns) == GATES)


class Walk(Environment):
    def __init__(self, inner: Environment, seed: int, blank: bool) -> None:
        super().__init__(inner)
        self.seed, self.blank, self.passed = seed, blank, 0

    async def open(self) -> Observation:
        return Observation(self.view())

    async def step(self, turn: Turn) -> Observation:
        if re.findall(r"[a-z]+", turn.speech.lower())[:1] != [self.lamp()[0]]:
            return Observation(done=True)
        self.passed += 1
        arrived = self.passed == GATES
        return Observation(None if arrived else self.view(), reward=1 / GATES, done=arrived)

    def fork(self, episode: Episode) -> Self:
        other = super().fork(episode)
        other.passed = min(self.passed, len(episode.turns))
        return other

    def view(self) -> list[Message]:
        picture = Image.new("RGB", (128, 128), "gray") if self.blank else self.lamp()[1]
        return [{"role": "user", "content": QUESTION, "images": [picture]}]

    def lamp(self) -> tuple[str, Image.Image]:
        """The right word, and the picture. The lamp's place, size and shade, are new each time."""
        rng = random.Random(f"{self.seed} {self.passed}")
        word, bright, dim = rng.choice(COLOURS), rng.randint(190, 255), rng.randint(0, 60)
        picture = Image.new("RGB", (128, 128), (rng.randint(0, 40),) * 3)
        x, y, radius = rng.randint(50, 78), rng.randint(50, 78), rng.randint(24, 40)
        ImageDraw.Draw(picture).circle((x, y), radius, tuple(bright if colour == word else dim for colour in COLOURS))
        return word, picture
