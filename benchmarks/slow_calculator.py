"""A calculator that answers after a log-normal delay, as a search service or a test suite would."""

import asyncio
import math
import random

from verl_agentic import Result
from verl_agentic_methods.tools.calculator import Calculator

MEDIAN, SIGMA, LONGEST = 2.0, 1.2, 120.0
"""In seconds. One call in a hundred takes over half a minute."""

_delays = random.Random(0)


class SlowCalculator(Calculator):
    name = "slow_calculator"

    timeout: float = 2 * LONGEST

    async def run(self, expression: str) -> Result | str:
        """Works out an arithmetic expression."""
        await asyncio.sleep(min(LONGEST, _delays.lognormvariate(math.log(MEDIAN), SIGMA)))
        return await super().run(expression)
