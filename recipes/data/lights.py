"""A drive through three traffic lights, which only a picture shows."""

import random
import re
from typing import Self

from PIL import Image, ImageDraw

from verl_agentic import Environment, EnvironmentBuilder, Episode, Message, Observation, Task, Turn, Verifier

LIGHTS = 3
QUESTION = "\ufffcShould the car stop or go? Answer with one word."


class Lights(EnvironmentBuilder):
    """Each turn shows a red or a green light. A wrong word ends the drive, and a right one earns a little."""

    name = "lights"
    opens_episodes = True

    blank: bool = False
    """Shows empty pictures, which leave only guessing."""

    def build(self, tools: Environment, task: Task, seed: int) -> Environment:
        return Drive(tools, task.extra["seed"], self.blank)


class Arrived(Verifier):
    """1 if the car passed every light."""

    name = "arrived"

    async def verify(self, episode: Episode, task: Task) -> float:
        return float(sum(turn.reward > 0 for turn in episode.turns) == LIGHTS)


class Drive(Environment):
    def __init__(self, inner: Environment, seed: int, blank: bool) -> None:
        super().__init__(inner)
        self.seed, self.blank, self.passed = seed, blank, 0

    async def open(self) -> Observation:
        return Observation(self.view())

    async def step(self, turn: Turn) -> Observation:
        if re.findall(r"[a-z]+", turn.speech.lower())[:1] != [self.light()[0]]:
            return Observation(done=True)
        self.passed += 1
        arrived = self.passed == LIGHTS
        return Observation(None if arrived else self.view(), reward=1 / LIGHTS, done=arrived)

    def fork(self, episode: Episode) -> Self:
        other = super().fork(episode)
        other.passed = min(self.passed, len(episode.turns))
        return other

    def view(self) -> list[Message]:
        picture = Image.new("RGB", (128, 128), "gray") if self.blank else self.light()[1]
        return [{"role": "user", "content": QUESTION, "images": [picture]}]

    def light(self) -> tuple[str, Image.Image]:
        """The right word, and the picture. Its sky, and the light's place, size and shade, are new each time."""
        rng = random.Random(f"{self.seed} {self.passed}")
        word, bright, dim = rng.choice(["stop", "go"]), rng.randint(190, 255), rng.randint(0, 60)
        picture = Image.new("RGB", (128, 128), (rng.randint(150, 220), rng.randint(170, 220), rng.randint(200, 255)))
        x, y, radius = rng.randint(40, 88), rng.randint(40, 70), rng.randint(18, 28)
        draw = ImageDraw.Draw(picture)
        draw.line((x, y, x, 128), "black", 6)
        draw.rounded_rectangle((x - radius - 6, y - radius - 6, x + radius + 6, y + radius + 6), 8, "black")
        draw.circle((x, y), radius, (bright, dim, dim) if word == "stop" else (dim, bright, dim))
        return word, picture
