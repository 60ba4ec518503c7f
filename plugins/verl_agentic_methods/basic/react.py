from pydantic import PositiveInt

from verl_agentic import Agent, LiveEpisode, Message, images_in, last_images


class React(Agent):
    """One growing conversation: the model calls tools and sees their results, until a turn makes no call."""

    name = "react"
    paper = "arXiv 2210.03629"

    max_images: PositiveInt | None = None
    """How many of the latest images, such as screenshots, the model sees. Dropping one starts a new row."""

    async def step(self, live: LiveEpisode) -> None:
        await live.generate(await self._shortened(live) if self.max_images else None)
        if not live.done and not await live.call_tools():
            live.end()

    async def _shortened(self, live: LiveEpisode) -> list[Message] | None:
        messages = live.episode.messages() or await live.opening()
        count = self.max_images or 0
        return last_images(messages, count) if len(images_in(messages)) > count else None
