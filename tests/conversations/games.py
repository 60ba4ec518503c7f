"""Simulators for `policy_gym`."""

seeds = []


class Echo:
    """Pays 1 for each of four steps in which the action repeats the observed number, and costs 1 otherwise."""

    def reset(self, seed):
        seeds.append(seed)
        self.steps, self.seen = 0, {"number": seed % 7}
        return self.seen, {"seed": seed}

    def step(self, action):
        self.steps += 1
        return self.seen, 1 if int(action) == self.seen["number"] else -1, self.steps == 4, False, {}


class Orchard:
    """Two agents with the interface of Gathering. The first can pick at the last step. The second is tagged once."""

    def reset(self, seed):
        self.steps = 0
        return {0: 0, 1: 1}

    def step(self, actions):
        self.steps += 1
        rewards, over = {0: 4 * actions[0] * (self.steps == 2), 1: 0}, dict.fromkeys(actions, self.steps == 2)
        return {0: 0, 1: 1}, rewards, over, over, {0: {"timeout": 0}, 1: {"timeout": 2 - self.steps}}
