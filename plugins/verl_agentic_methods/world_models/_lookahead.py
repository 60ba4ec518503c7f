"""Playing an imagined episode against a world model."""

import asyncio

from verl_agentic import Call, LiveEpisode, Result
from verl_agentic_methods.world_models._model import RESULT, Trace, WorldModel


async def look_ahead(world: WorldModel, imagined: LiveEpisode, depth: int, wanted: str = RESULT) -> list[str]:
    """The predictions for its last turn and up to `depth` - 1 more. They end early at a turn without a call."""
    trace, predictions, lock = Trace.of(imagined.episode.turns), [], asyncio.Lock()

    async def predict(call: Call) -> Result:
        async with lock:  # Each call of a turn sees the one before it.
            return await world._predict(trace, call, wanted)

    for step in range(depth):
        if step and not imagined.done:
            await imagined.generate()
        if imagined.done or not await imagined.call_tools(handler=predict):
            break
        predictions.append("\n".join(result.text for result in imagined.episode.turns[-1].results))
    return predictions
