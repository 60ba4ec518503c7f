"""verl's discriminative reward model, as a verifier."""

from pydantic import Field, PositiveFloat

from verl_agentic import Episode, Score, SideModel, Task, Tree, Verifier
from verl_agentic.adapter.from_verl.reports import reports_of


class RewardModel(Verifier):
    """A reward model's score: the last logit of a sequence classifier, as verl's `reward.reward_model` gives it.

    It reads the task's prompt, and the whole response as one message, tool results and special tokens included. An
    episode that outgrows its context is left out. An agent loop's own `reward_score` takes its place.
    """

    name = "reward_model"

    model: SideModel = Field(examples=["FOLDER_OR_HUB_NAME", {"path": "SERVED_NAME", "url": "http://127.0.0.1:8000"}])
    """A sequence classifier with a chat template."""
    timeout: PositiveFloat = 600.0
    """Seconds after which it counts as failed, and the episode is left out. The first call may load the model."""

    def timeout_is_failure(self) -> bool:
        return True

    async def verify(self, episode: Episode, task: Task, tree: Tree | None = None) -> float:
        output = reports_of(tree).outputs.get(episode.id) if tree else None
        if output is not None and output.reward_score is not None:
            return Score(output.reward_score, (output.extra_fields.get("reward_extra_info") or {}).get("acc"))
        if tree:
            ids = [token for turn in episode.turns for segment in turn.segments for token in segment.ids]
            text = tree.decode(ids if output is None else output.response_ids)
            text = text.replace(tree._shared.chat.tokenizer.eos_token or "", "")
        else:
            text = "\n".join(turn.text for turn in episode.turns)
        prompt = task.prompt or (episode.turns and episode.turns[0].context) or []  # The environment may have asked.
        return await self.model.score([*prompt, {"role": "assistant", "content": text}])
