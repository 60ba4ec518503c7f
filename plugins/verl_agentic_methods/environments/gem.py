from collections.abc import Callable
from functools import partial
from typing import Any

from verl_agentic import Environment, Task
from verl_agentic_methods.environments._games import GameBuilder
from verl_agentic_methods.environments._guests import gem
from verl_agentic_methods.environments._hosted import HostedEnvironment


class Gem(GameBuilder):
    """GEM's environments, such as `game:Sudoku-v0-easy`. The model's text is the action, and the rewards are GEM's.

    `gem-llm` pins an ANTLR that verl cannot run with, so it needs a `python` of its own. An environment that stands
    for a data set, such as `qa:NaturalQuestions`, loads it from the Hugging Face Hub, in each episode.
    """

    name = "gem"
    paper = "arXiv 2510.01051"
    evidence = "code"

    unsafe_no_sandbox: bool = False
    """Allows the environments for code, maths and reasoning-gym, which run or evaluate the model's text as you."""

    def preparation(self) -> Callable[[], None]:
        return partial(gem.prepare, self.game)

    def factory(self, task: Task, seed: int) -> Callable[[], Any]:
        return partial(gem.Game, self.game_of(task), self.kwargs, seed, self.unsafe_no_sandbox)

    def build(self, tools: Environment, task: Task, seed: int) -> Environment:
        return HostedEnvironment(tools, self.guest(task, seed))
