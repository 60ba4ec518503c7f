"""What a run of the check's recipe must show. Each function returns what it measured, or raises AssertionError."""

import numpy as np

from tests.gpu_check.plugins import STOPS, sampled
from verl_agentic.runs.episodes import read_groups

TOLERANCE = 0.03
"""Of a mean difference in probability. It allows for bfloat16."""


def groups_of(folder, step):
    return list(read_groups(folder.episode_file(step, validating=False)))


def episodes_of(folder):
    return [episode for step in (1, 2) for group in groups_of(folder, step) for episode in group.episodes]


def response(episode):
    return [token for turn in episode.turns for segment in turn.segments for token in segment.ids]


def generation(folder):
    turns = [turn for episode in episodes_of(folder) for turn in episode.turns]
    stopped = sum(turn.text.endswith(STOPS) for turn in turns)
    assert stopped, "no turn ended at a stop string"
    generated, kept = sum(group.generated_tokens for group in groups_of(folder, 1)), 0
    for episode in (episode for group in groups_of(folder, 1) for episode in group.episodes):
        kept += int((episode.positions >= (episode.parent.tokens if episode.parent else 0)).sum())
    assert generated == kept, f"{generated - kept} tokens were sampled past a stop string"
    return f"{stopped} of {len(turns)} turns ended at a stop string, and none went past one"


def entropy(folder):
    turns = [turn for episode in episodes_of(folder) for turn in episode.turns]
    entropies, logprobs = (np.concatenate([getattr(t, name) for t in turns]) for name in ("entropies", "logprobs"))
    assert entropies.shape == logprobs.shape, "not every token has one"
    assert (entropies >= -np.exp(logprobs) * logprobs - 1e-3).all(), "one leaves out its sampled token"
    assert entropies.mean() > np.mean(-np.exp(logprobs) * logprobs) + 1e-3, "they count the sampled token alone"
    return f"{entropies.mean():.2f} nats on average"


def banned_tokens(folder):
    episodes = [episode for episode in episodes_of(folder) if "banned" in episode.labels]
    assert episodes and not any(set(sampled(each)) & set(each.labels["banned"]) for each in episodes), "one was sampled"
    return f"none sampled in {len(episodes)} episodes"


def scoring(folder):
    episodes = [episode for episode in episodes_of(folder) if "scored" in episode.labels and not episode.parent]
    gaps = [np.exp(each.labels["scored"]) - np.exp(each.turns[0].action[0].logprobs) for each in episodes]
    gap = np.abs(np.concatenate(gaps)).mean()
    assert gap < TOLERANCE, f"it is {gap:.1e} from sampling"
    return f"{gap:.1e} from sampling, in probability"


def forks(folder):
    count = new = 0
    for group in groups_of(folder, 1):
        by_id = {episode.id: episode for episode in group.episodes}
        for fork in (episode for episode in group.episodes if episode.parent):
            own, parents = response(fork), response(by_id[fork.parent.id])
            assert own[: fork.parent.tokens] == parents[: fork.parent.tokens], "a fork lost its parent's tokens"
            count, new = count + 1, new + (own != parents)
    assert new, "no fork differs from its parent"
    return f"{count} share their parents' tokens, and {new} then differ"


def steps(folder):
    lines = [line for line in folder.read_metrics() if line["step"]]
    norms = [line["actor/grad_norm"] for line in lines]
    assert len(norms) == 2 and all(norms), f"the gradient norms are {norms}"
    return f"gradient norms {norms[0]:.2g} and {norms[1]:.2g}"


def weight_sync(folder):
    for step in (1, 2):
        actions = [turn.action for group in groups_of(folder, step) for e in group.episodes for turn in e.turns]
        versions = {segment.weight_version for action in actions for segment in action}
        assert versions == {step - 1}, f"step {step} was sampled by the weights of {versions}"
    gap = max(line["training/rollout_probs_diff_mean"] for line in folder.read_metrics() if line["step"])
    assert gap < TOLERANCE, f"the generator is {gap:.1e} from the trainer"
    return f"the generator is {gap:.1e} from the trainer, in probability, before and after an update"


FINDINGS = (generation, entropy, banned_tokens, scoring, forks, steps, weight_sync)
