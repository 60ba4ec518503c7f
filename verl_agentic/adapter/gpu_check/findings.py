"""What a run of the check's recipe must show. Each function returns what it measured, or raises `CheckFailed`."""

import os

import numpy as np

from verl_agentic.adapter.gpu_check import CheckFailed, Skipped
from verl_agentic.adapter.gpu_check.plugins import STOPS, sampled
from verl_agentic.episode import Episode, Group
from verl_agentic.runs.episodes import read_groups
from verl_agentic.runs.folder import RunFolder

TOLERANCE = 0.03
"""Of a mean difference in probability. It allows for bfloat16."""
DEFAULT_BUDGET = 16384
"""verl's `ppo_max_token_len_per_gpu`."""
SEPARATE_STEPS = 6
"""Enough for the trees that were begun before the first update to be used up."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise CheckFailed(otherwise)


def groups_of(folder: RunFolder, step: int) -> list[Group]:
    return list(read_groups(folder.episode_file(step, validating=False)))


def episodes_of(folder: RunFolder) -> list[Episode]:
    return [episode for step in (1, 2) for group in groups_of(folder, step) for episode in group.episodes]


def response(episode: Episode) -> list[int]:
    return [token for turn in episode.turns for segment in turn.segments for token in segment.ids]


def generation(folder: RunFolder) -> str:
    turns = [turn for episode in episodes_of(folder) for turn in episode.turns]
    stopped = sum(turn.text.endswith(STOPS) for turn in turns)
    require(stopped, "no turn ended at a stop string")
    generated, kept = sum(group.generated_tokens for group in groups_of(folder, 1)), 0
    for episode in (episode for group in groups_of(folder, 1) for episode in group.episodes):
        kept += int((episode.positions >= (episode.parent.tokens if episode.parent else 0)).sum())
    require(generated == kept, f"{generated - kept} tokens were sampled past a stop string")
    return f"{stopped} of {len(turns)} turns ended at a stop string, and none went past one"


def entropy(folder: RunFolder) -> str:
    turns = [turn for episode in episodes_of(folder) for turn in episode.turns]
    entropies, logprobs = (np.concatenate([getattr(t, name) for t in turns]) for name in ("entropies", "logprobs"))
    require(entropies.shape == logprobs.shape, "not every token has one")
    require((entropies >= -np.exp(logprobs) * logprobs - 1e-3).all(), "one leaves out its sampled token")
    require(entropies.mean() > np.mean(-np.exp(logprobs) * logprobs) + 1e-3, "they count the sampled token alone")
    return f"{entropies.mean():.2f} nats on average"


def banned_tokens(folder: RunFolder) -> str:
    episodes = [episode for episode in episodes_of(folder) if "banned" in episode.labels]
    require(
        episodes and not any(set(sampled(each)) & set(each.labels["banned"]) for each in episodes), "one was sampled"
    )
    return f"none sampled in {len(episodes)} episodes"


def scoring(folder: RunFolder) -> str:
    return _agreement(episodes_of(folder), "scored")


def side_model(folder: RunFolder) -> str:
    """It is the policy's first weights, which sampled step 1."""
    return _agreement([episode for group in groups_of(folder, 1) for episode in group.episodes], "side_scored")


def judge(folder: RunFolder) -> str:
    groups = [group for step in (1, 2) for group in groups_of(folder, step)]
    require(not any(group.failed for group in groups), "an episode was left out, as if it had no grade")
    grades = [episode.reward_parts["judge"] for group in groups for episode in group.episodes]
    require(len({grade for grade in grades if grade}) > 1, "the grades don't depend on the episodes")
    return f"{len(grades)} episodes got grades from {min(grades):.2g} to {max(grades):.2g}"


def images(folder: RunFolder) -> str:
    shown = [prompt.images if (prompt := each.turns[0].prompt) else () for each in episodes_of(folder)]
    require(shown and all(shown), "a prompt has no image")
    return f"{len(shown)} episodes were shown {len({image for own in shown for image in own})} different images"


def _agreement(episodes: list[Episode], label: str) -> str:
    scored = [episode for episode in episodes if label in episode.labels and not episode.parent]
    require(scored, "no episode was scored")
    gaps = [np.exp(each.labels[label]) - np.exp(np.asarray(each.turns[0].action[0].logprobs)) for each in scored]
    gap = np.abs(np.concatenate(gaps)).mean()
    require(gap < TOLERANCE, f"it is {gap:.1e} from sampling")
    return f"{gap:.1e} from sampling, in probability"


def forks(folder: RunFolder) -> str:
    count = new = 0
    for group in groups_of(folder, 1):
        by_id = {episode.id: episode for episode in group.episodes}
        for fork, parent in ((episode, episode.parent) for episode in group.episodes if episode.parent):
            own, parents = response(fork), response(by_id[parent.id])
            require(own[: parent.tokens] == parents[: parent.tokens], "a fork lost its parent's tokens")
            count, new = count + 1, new + (own != parents)
    require(new, "no fork differs from its parent")
    return f"{count} share their parents' tokens, and {new} then differ"


def steps(folder: RunFolder) -> str:
    return _gradient_norms(folder, "actor")


def critic(folder: RunFolder) -> str:
    return _gradient_norms(folder, "critic")


def _gradient_norms(folder: RunFolder, model: str) -> str:
    norms = [line.get(f"{model}/grad_norm") or 0 for line in folder.read_metrics() if line["step"]]
    require(len(norms) >= 2 and all(0 < norm < np.inf for norm in norms), f"the gradient norms are {norms}")
    return f"gradient norms {norms[0]:.2g} and {norms[-1]:.2g}"


def weight_sync(folder: RunFolder) -> str:
    for step in (1, 2):
        actions = [turn.action for group in groups_of(folder, step) for e in group.episodes for turn in e.turns]
        versions = {segment.weight_version for action in actions for segment in action}
        require(versions == {step - 1}, f"step {step} was sampled by the weights of {versions}")
    gap = max(line["training/rollout_probs_diff_mean"] for line in folder.read_metrics() if line["step"])
    require(gap < TOLERANCE, f"the generator is {gap:.1e} from the trainer")
    return f"the generator is {gap:.1e} from the trainer, in probability, before and after an update"


def second_model(folder: RunFolder) -> str:
    lines = [line for line in folder.read_metrics() if line["step"]]
    require(all(line["models/second/actor/grad_norm"] > 0 for line in lines), "a step gave it no gradient")
    require((folder.checkpoint(lines[-1]["step"]) / "models" / "second" / "actor").is_dir(), "it was not saved")
    return "it was trained and saved"


def row_length(folder: RunFolder) -> str:
    longest = max(len(turn.prompt.ids) for episode in episodes_of(folder) for turn in episode.turns if turn.prompt)
    require(longest > DEFAULT_BUDGET, f"the longest prompt has only {longest:,} tokens")
    return f"prompts of {longest:,} tokens were trained on, above verl's default budget of {DEFAULT_BUDGET:,}"


def overlap(folder: RunFolder) -> str:
    episodes = [episode for group in groups_of(folder, 2) for episode in group.episodes]
    older = sum(episode.turns[0].action[0].weight_version == 0 for episode in episodes if episode.turns)
    require(older, "no episode of step 2 began before the first update")
    return f"{older:,} of step 2's {len(episodes):,} episodes began before the first update"


def newer_weights(folder: RunFolder) -> str:
    turns = [turn for group in groups_of(folder, SEPARATE_STEPS) for each in group.episodes for turn in each.turns]
    versions = {segment.weight_version for turn in turns for segment in turn.action if segment.kind == "action"}
    require(max(versions) > 0, "the generator still had the first weights in the last step")
    return f"step {SEPARATE_STEPS} was sampled by the weights of {sorted(versions)}"


def slurm_variables(folder: RunFolder) -> str:
    if not (os.environ.get("ROCR_VISIBLE_DEVICES") and os.environ.get("CUDA_VISIBLE_DEVICES")):
        raise Skipped("it needs a job in which Slurm sets both ROCR_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES")
    require(folder.steps_done(), "no step was trained")
    return "the workers started, though ROCR_VISIBLE_DEVICES is set beside CUDA_VISIBLE_DEVICES"


def forwarded_keys(folder: RunFolder) -> str:
    if os.environ.get("RAY_ADDRESS", "local") in ("", "local") or not os.environ.get("HF_TOKEN"):
        raise Skipped("it needs a cluster in RAY_ADDRESS, and HF_TOKEN")
    seen = [episode.labels["signed_in"] for episode in episodes_of(folder) if "signed_in" in episode.labels]
    require(seen and all(seen), "a rollout worker lacks HF_TOKEN")
    return "the rollout workers have HF_TOKEN"


FINDINGS = (generation, entropy, banned_tokens, scoring, forks, steps, weight_sync)
