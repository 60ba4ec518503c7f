"""An endless taskset of `verifiers`, whose environment plays the user: repeat three random numbers."""

import itertools
import random

import verifiers.v1 as vf

__all__ = ["Echo", "Echoes"]


class EchoConfig(vf.EnvConfig):
    player: vf.AgentConfig = vf.AgentConfig()


class Echo(vf.Env[EchoConfig]):
    async def run(self, task, agents):
        right = 0
        async with agents.player.interaction(task) as interaction:
            for _ in range(3):
                number = str(random.randrange(10**6))
                right += (await interaction.turn(f"Say {number}.")).last_reply == number
        interaction.trace.record_reward("echoed", right / 3)


class Echoes(vf.Taskset[vf.Task, vf.TasksetConfig]):
    INFINITE = True

    def load(self):
        return (vf.Task(vf.TaskData()) for _ in itertools.count())
