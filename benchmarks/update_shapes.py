"""Groups of episodes for the update benchmarks. Their tokens are random, and share only what the shape says."""

import numpy as np

from verl_agentic import as_image

Rows = list[dict[str, np.ndarray]]

VOCABULARY = 8192
"""Tokens are drawn from this many, which a model with a shortened vocabulary has too."""
EPISODES = 8
PROMPT, TURNS, ACTION, OBSERVATION = 256, 4, 32, 64
TRAINED = np.tile([1] * ACTION + [0] * OBSERVATION, TURNS)[:-OBSERVATION]
"""An episode ends with its last action."""


class _Sampler:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.openings = iter(self.random.permutation(VOCABULARY))

    def tokens(self, count: int) -> np.ndarray:
        """No two draws begin alike."""
        return np.append(next(self.openings), self.random.integers(VOCABULARY, size=count - 1))

    def row(
        self, prompt: np.ndarray, start: np.ndarray | None = None, trained: np.ndarray = TRAINED
    ) -> dict[str, np.ndarray]:
        """An episode whose response continues `start`."""
        start = prompt[:0] if start is None else start
        advantage = self.random.choice([-1, 1]) * self.random.uniform(0.5, 1.5)
        return {
            "prompts": prompt,
            "responses": np.append(start, self.tokens(len(trained) - len(start))),
            "response_mask": trained,
            "advantages": np.full(len(trained), advantage, dtype=np.float32),
            "old_log_probs": np.zeros(len(trained), dtype=np.float32),
        }


def tree() -> Rows:
    """Two roots on one prompt, each forked after its first, second and third turn."""
    sampler = _Sampler()
    prompt = sampler.tokens(PROMPT)
    roots = [sampler.row(prompt) for _ in range(2)]
    starts = [root["responses"][: turns * (ACTION + OBSERVATION)] for root in roots for turns in range(1, TURNS)]
    return roots + [sampler.row(prompt, start) for start in starts]


def flat(episodes: int = EPISODES, prompt_tokens: int = PROMPT, trained: np.ndarray = TRAINED) -> Rows:
    sampler = _Sampler()
    prompt = sampler.tokens(prompt_tokens)
    return [sampler.row(prompt, trained=trained) for _ in range(episodes)]


def unshared() -> Rows:
    sampler = _Sampler()
    return [sampler.row(sampler.tokens(PROMPT)) for _ in range(EPISODES)]


def screenshot() -> str:
    return as_image(np.random.default_rng(0).integers(256, size=(720, 1280, 3), dtype=np.uint8))


def pictured(image_ids: list[int]) -> Rows:
    """One action each, after an image and an instruction."""
    sampler = _Sampler()
    prompt = np.append(image_ids, sampler.tokens(OBSERVATION))
    return [sampler.row(prompt, trained=TRAINED[:ACTION]) for _ in range(EPISODES)]


def warm_up() -> Rows:
    return flat(episodes=2, prompt_tokens=4, trained=TRAINED[:4])


def long() -> Rows:
    return flat(episodes=3, prompt_tokens=8000 - len(TRAINED))
