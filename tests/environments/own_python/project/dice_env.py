"""Two OpenEnv apps: `app` has an action of its own, and `tools` has MCP tools."""

import random

from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, MCPEnvironment, Observation, State, create_app
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation


class Throw(Action):
    """Throws some dice."""

    dice: int


class Table(Observation):
    total: int
    goal: int


class Dice(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def reset(self, seed=None, goal=6, own_generator=False):
        self.source, self.total, self.goal = random.Random(seed) if own_generator else random, 0, goal
        return Table(total=0, goal=goal, metadata={"secret": "xyzzy"})

    def step(self, action):
        if action.dice < 1:
            raise ValueError("Throw at least one.")
        self.total += sum(self.source.randint(1, 1000) for _ in range(action.dice))
        return Table(total=self.total, goal=self.goal, done=self.total >= self.goal, reward=self.total >= self.goal)


class Counter(MCPEnvironment):
    state = State()

    def __init__(self):
        server, self.count = FastMCP("counter"), 0

        @server.tool
        def add(number: int) -> str:
            """Adds to the count."""
            self.count += number
            return f"The count is {self.count}."

        super().__init__(server)

    def reset(self, seed=None):
        return Observation()

    def _step_impl(self, action, **_):
        raise NotImplementedError


app = create_app(Dice, Throw, Table, max_concurrent_envs=2)
tools = create_app(Counter, CallToolAction, CallToolObservation)
