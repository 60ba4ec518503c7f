"""Sends each request of an episode to the model that it names: the policy, or a side model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from verl_agentic import Message, PromptTooLongError, SideModel, add_to_message
from verl_agentic_methods.own_agent._conversations import Conversations
from verl_agentic_methods.own_agent._exchange import (
    POLICY,
    ApiError,
    ChatMessage,
    Choice,
    RecipeError,
    Request,
    refuse_used,
)
from verl_agentic_methods.own_agent._formats import format_instruction, only_json
from verl_agentic_methods.own_agent._images import with_images_apart

SIDE_MODEL_TOKENS = 1024
"""The limit on a side model's reply, if the request gives none."""


@dataclass
class Router:
    conversations: Conversations
    policy_names: Sequence[str]
    side_models: Mapping[str, SideModel]
    _assumed: str | None = None
    """Without `policy_names`, the name that has been taken for the policy's."""
    _side_replies: int = 0

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.policy_names, POLICY, *self.side_models]))

    async def complete(self, request: Request) -> list[Choice]:
        if model := self.side_models.get(request.model):
            return [await self._side_choice(model, request) for _ in range(request.n)]
        self._check_is_policy(request.model)
        return await self.conversations.complete(request)

    def _check_is_policy(self, name: str) -> None:
        if self.policy_names and name not in self.names:
            raise RecipeError(
                f"it asks for the model {name!r:.80}, but the recipe has only {', '.join(self.names)}. "
                "Add the name to its `policy_names` to train it, or to its `side_models`",
                "model_not_found",
                404,
            )
        if not self.policy_names and self._assumed not in (None, name):
            first, second = f"{self._assumed!r:.80}", f"{name!r:.80}"
            raise RecipeError(
                f"it asks for two models, {first} and {second}, and either may be the one to train. Give "
                f"it a frozen model for the other, as in `side_models: {{{second}: MODEL}}`, or train both with "
                f"`policy_names: [{first}, {second}]`",
                "ambiguous_model",
            )
        self._assumed = name

    async def _side_choice(self, model: SideModel, request: Request) -> Choice:
        """It is no turn of the episode. Its tokens are counted as the policy would cut them."""
        name = f"the side model '{request.model}'"
        refuse_used({f"tools for {name}": request.specs, f"a prefill for {name}": request.prefill})
        tree = self.conversations.live.tree
        messages = add_to_message(
            [with_images_apart(_as_text(each)) for each in request.messages],
            "system",
            format_instruction(request.schema),
        )
        self._side_replies += 1
        try:
            text = await model.chat(
                messages,
                max_tokens=request.max_tokens or SIDE_MODEL_TOKENS,
                temperature=1 if request.temperature is None else request.temperature,
                seed=(tree.seed + self._side_replies) % 2**31,  # A group's episodes get the same draws.
            )
        except PromptTooLongError as error:
            raise ApiError(str(error), "context_length_exceeded") from None
        stop = min((stop for stop in request.stop if stop in text), key=text.find, default="")
        text = only_json(text.partition(stop)[0] if stop else text, request.schema)
        asked = sum(len(tree.encode(message["content"])) for message in messages)
        return Choice(ChatMessage(role="assistant", content=text), "stop", asked, len(tree.encode(text)), stop)


def _as_text(message: ChatMessage) -> Message:
    """Calls and results as plain messages, which a summariser can read under any chat template."""
    if message.role == "tool":
        return {"role": "user", "content": f"Result: {message.content}"}
    calls = [f"Call: {call.function.name} {call.function.arguments_text}" for call in message.tool_calls]
    return {"role": message.role, "content": "\n".join(filter(None, [message.content, *calls]))}
