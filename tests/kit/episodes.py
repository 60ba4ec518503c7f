"""Turns, episodes and groups, written in a line or made at random."""

import random

import numpy as np

from verl_agentic import Episode, Group, Segment, StopReason, Task, Turn


def turn(tokens=1, observed=0, state=None, reward=0.0, results=(), role="policy", **signals):
    return Turn(
        prompt=Segment("prompt", [0]),
        action=[Segment("action", [1] * tokens, [-1.0] * tokens)] if tokens else [],
        observation=Segment("observation", [2] * observed) if observed else None,
        results=list(results),
        state=state,
        reward=reward,
        role=role,
        signals=signals,
    )


def episode(reward, *turns, **arrays):
    """A turn may be given as its state. With none given, it has one."""
    turns = [turn(state=item) if isinstance(item, str) else item for item in turns or ["start"]]
    for later in turns[1:]:
        later.prompt = None
    arrays = {name: np.array(values, dtype=float) for name, values in arrays.items()}
    return Episode("e", turns, reward=reward, accuracy=reward, arrays=arrays)


def group(*episodes, task="task"):
    return Group(Task(task, []), list(episodes))


def random_episodes(seed=0, count=5, max_turns=4):
    """With everything that any estimator reads, and a first state in common."""
    rng = random.Random(seed)

    def random_turn(state):
        signals = {"info_gain": rng.gauss(0, 1), "memory_reward": rng.random(), "memory_start": 0, "memory_end": 1}
        return turn(rng.randint(1, 3), rng.randint(0, 2), state, **signals)

    episodes = [
        episode(rng.random(), *map(random_turn, ["start", *rng.choices("abc", k=rng.randrange(max_turns))]))
        for _ in range(count)
    ]
    for own in episodes:
        own.arrays["values"] = np.array([rng.random() for _ in range(own.action_tokens)])
    return episodes


def group_of(name, rewards, turns=(2,), **extra):
    def turn(index, tokens):
        action = [Segment("action", [1] * tokens, [-1.0] * tokens)] if tokens else []
        return Turn(None if index else Segment("prompt", [0]), action=action)

    episodes = [
        Episode(str(number), [turn(*each) for each in enumerate(turns)], reward=reward, accuracy=reward)
        for number, reward in enumerate(rewards)
    ]
    return Group(Task(name, [], extra=extra), episodes)


def rewards_of(group):
    return [episode.reward for episode in group.episodes]


def random_groups(seed=0, tasks=3, episodes=4, tied=(), rebuilt=False):
    """Flat groups of one to three turns. With `rebuilt`, each turn is a row whose prompt is all that came before."""
    rng = random.Random(seed)

    def ids(least, most):
        return [rng.randrange(250) for _ in range(rng.randint(least, most))]

    def episode(name, prompt, reward):
        turns, history, count = [], list(prompt.ids), rng.randint(1, 3)
        for index in range(count):
            sampled = ids(1, 6)
            turn = Turn(action=[Segment("action", sampled, [-rng.uniform(5, 7.5) for _ in sampled])])
            turn.prompt = prompt if index == 0 else Segment("prompt", list(history)) if rebuilt else None
            turn.observation = Segment("observation", ids(1, 5)) if index < count - 1 else None
            history += [token for segment in turn.segments for token in segment.ids]
            turns.append(turn)
        return Episode(name, turns, stop=StopReason.ANSWER, reward=reward)

    groups = []
    for task in range(tasks):
        prompt = Segment("prompt", ids(4, 9))
        members = [episode(str(index), prompt, 0.5 if task in tied else rng.random()) for index in range(episodes)]
        groups.append(Group(Task(f"t{task}", []), members))
    return groups
