"""Showing episodes to a side model, and reading its advice."""

import asyncio
import logging
import re
from collections.abc import Coroutine
from typing import Any, TypeVar

from verl_agentic import Context, Episode, InfrastructureError, Plugin, SideModel, run_sync
from verl_agentic_methods._shared.tasks import last_user_message
from verl_agentic_methods._shared.text import shortened

T = TypeVar("T")


logger = logging.getLogger("verl_agentic")


def story(episode: Episode, limit: int = 1500) -> str:
    """The task, the turns and the outcome, with about `limit` characters of the turns."""
    lines = []
    for turn in episode.turns:
        lines += [f"Agent: {turn.speech.strip()}", *(f"Result: {result.text.strip()}" for result in turn.results)]
    task = last_user_message(episode.turns[0].context or []) if episode.turns else ""
    scores = ", ".join(f"{name} {score:g}" for name, score in episode.reward_parts.items())
    outcome = f"Ended by: {episode.stop}. Scores: {scores or format(episode.total_reward, 'g')}."
    return "\n".join([f"Task: {shortened(task, limit)}", shortened("\n".join(lines), limit), outcome])


async def ask(model: SideModel, request: str, max_tokens: int, temperature: float = 0, seed: int = 0) -> str:
    """Its reply, without any reasoning block. It may be empty."""
    messages = [{"role": "user", "content": request}]
    reply = await model.chat(messages, max_tokens=max_tokens, temperature=temperature, seed=seed)
    return re.sub(r"(?s)<think>.*", "", reply.rpartition("</think>")[2]).strip()


async def propose(model: SideModel, request: str, count: int, max_tokens: int, seed: int) -> list[str]:
    """Up to `count` different paragraphs. A reply each leaves nothing to parse, which small models would get wrong."""
    replies = await asyncio.gather(*(ask(model, request, max_tokens, 0.8, seed + index) for index in range(count)))
    return list(dict.fromkeys(filter(None, map(paragraph, replies))))


def paragraph(reply: str) -> str:
    """The first one that isn't a lead-in, on one line, without a bullet, quotes or a last sentence that was cut off."""
    paragraphs = (" ".join(part.split()) for part in re.split(r"\n\s*\n|\n(?=\s*(?:[-*]|\d+\.) )", reply))
    text = next((part for part in paragraphs if part and not part.endswith(":")), "")
    text = re.sub(r"^(?:[-*]|\d+\.) ", "", text)
    text = re.sub(r'^"([^"]*)"?$', r"\1", text)
    return text if text.endswith(tuple(".!?\"')>")) or ". " not in text else text.rpartition(". ")[0] + "."


def consult(plugin: Plugin, work: Coroutine[Any, Any, T], context: Context) -> T | None:
    """Waits for a side model in the trainer. If it is down the run goes on without its answer, and says so."""
    try:
        return run_sync(work)
    except InfrastructureError as error:
        logger.warning("The %s goes without its side model in step %d: %s", plugin, context.step, error)
        metric = f"{plugin.name}/side_model_errors"
        context.metrics[metric] = context.metrics.get(metric, 0) + 1
        return None
