"""The families of tasks, by name. Each budget lets GRPO learn a part of what there is to learn."""

from dataclasses import replace

from benchmarks.arena.families.advised import Advised
from benchmarks.arena.families.clinic import Clinic
from benchmarks.arena.families.desk import Desk
from benchmarks.arena.families.dreams import Dreams
from benchmarks.arena.families.quiz import Quiz
from benchmarks.arena.families.rooms import Rooms
from benchmarks.arena.families.search import Search
from benchmarks.arena.families.tastes import Tastes
from benchmarks.arena.family import Family

SELECTIVE = Search(
    about="Half the questions need no search, and the others one to three. The policy starts out searching on all.",
    hops=(0, 0, 0, 0, 1, 1, 2, 3),
    query_skill=3.0,
    knows_when_done=False,
    max_turns=6,
    steps=15,
    budget=4200,
    test_tasks=128,
)
CHAIN = Search(
    about="Every answer takes four searches in turn, each with the one query of three that fits the topic.",
    hops=(4, 4, 4),
    eagerness=3.0,
    max_turns=7,
    tasks_per_step=3,
    steps=11,
    budget=5400,
    test_tasks=48,
)
CORRIDOR = Rooms(
    about="Three rooms, and a wrong door ends the episode: plain sparse rewards.",
    layouts=("???",),
    mistake="end",
    max_turns=3,
    steps=14,
    budget=2400,
)

FAMILIES: dict[str, Family] = {
    "selective": SELECTIVE,
    "unanswerable": replace(
        SELECTIVE,
        about="As `selective`, but no search helps on a quarter of the topics.",
        hops=(0, 0, 1, 1, 2, 2, 4, 4),
        unfindable=(6, 7),
    ),
    "chain": CHAIN,
    "noisy": replace(
        CHAIN,
        about="As `chain`, with results so long that a context holds only four.",
        padding=40,
        overrides=("data.max_response_length=200",),
    ),
    "corridor": CORRIDOR,
    "maze": Rooms(
        about="Five rooms in up to 14 turns. A wrong door leads a room back, so states recur.",
        layouts=("?????",),
        mistake="back",
        max_turns=14,
        tasks_per_step=2,
        steps=9,
        budget=5400,
        test_tasks=40,
    ),
    "pivots": Rooms(
        about="Ten turns, of which three among the first seven settle the outcome. A mistake shows only at the end.",
        layouts=("???-------",),
        shuffled=7,
        mistake="silent",
        max_turns=10,
        tasks_per_step=2,
        steps=12,
        budget=5800,
        test_tasks=48,
    ),
    "vault": Rooms(
        about="Six rooms of four doors, and a wrong one ends the episode: a guess succeeds once in 4,096 tries.",
        layouts=("??????",),
        doors=4,
        mistake="end",
        max_turns=6,
        steps=30,
        budget=4000,
    ),
    "tied": Rooms(
        about="Most groups tie: half the tasks are always solved, and a third are five rooms long. The 36 tasks recur.",
        layouts=("kk", "kk", "kk", "??", "?????", "?????"),
        mistake="end",
        max_turns=5,
        tasks_per_step=6,
        training_tasks=36,
        steps=14,
        budget=3900,
        test_tasks=96,
    ),
    "ladder": replace(
        CORRIDOR,
        about="As `corridor`, with one to six rooms, so that short tasks teach what long ones need.",
        layouts=("?", "??", "?????", "??????", "??????"),
        max_turns=6,
    ),
    "reused": replace(
        CORRIDOR,
        steps=10,
        budget=1600,
        about="As `corridor`, with eight updates on each batch, so that most are off-policy.",
        overrides=("actor_rollout_ref.actor.ppo_epochs=4", "actor_rollout_ref.actor.ppo_mini_batch_size=2"),
    ),
    "mismatched": replace(
        CORRIDOR,
        about="As `corridor`, but the generator is two steps stale, and its logits are far off at one choice in five.",
        lag=2,
        glitches=0.2,
    ),
    "dreams": Dreams(
        about="As `corridor`, with a world model that is wrong about one door in five.",
        layouts=("???",),
        mistake="end",
        max_turns=6,
        steps=14,
        budget=2400,
    ),
    "desk": Desk(
        about="Half the orders are due a refund, and none in cash. The policy starts out refunding without a look.",
        max_turns=5,
        steps=8,
        budget=2000,
    ),
    "silent_desk": Desk(
        about="Every order is due, by one method of two. The other looks the same, and is never paid.",
        silent=True,
        max_turns=5,
        steps=8,
        budget=2000,
    ),
    "advised": Advised(
        about="As `corridor`, but the policy only gives tips, to a scripted actor that knows half the signs.",
        layouts=("???",),
        mistake="end",
        max_turns=3,
        steps=10,
        budget=800,
    ),
    "clinic": Clinic(
        about="A diagnosis takes the one match of three that fits the topic, and lookups among its three candidates.",
        max_turns=6,
        steps=14,
        budget=4000,
        test_tasks=128,
    ),
    "tastes": Tastes(
        about="A user has six hidden traits, of which two settle the right plan. There is time for two questions.",
        max_turns=3,
        steps=24,
        budget=5400,
        test_tasks=128,
    ),
    "team": Quiz(
        about="One-word answers, for roles that answer together, review each other or pass a question on.",
        max_turns=13,
        steps=20,
        budget=2000,
    ),
    "guesses": Quiz(
        about="As `team`, for one agent with two tries, where the answer is one of two at random.",
        ambiguous=True,
        max_turns=1,
        tasks_per_step=32,
        steps=20,
        budget=5000,
        test_tasks=128,
        overrides=("actor_rollout_ref.rollout.n=2", "actor_rollout_ref.rollout.val_kwargs.n=2"),
    ),
    "committee": Quiz(
        about="As `team`, with the budget to try several teams.", max_turns=10, steps=20, budget=8000, test_tasks=128
    ),
    "drafts": Quiz(
        about="As `team`, for one agent that may have up to three drafts graded before it answers.",
        drafts=True,
        max_turns=4,
        steps=16,
        budget=2400,
    ),
}
