"""Every registered plugin passes the conformance suite, built with whatever it needs."""

import sys
from pathlib import Path
from typing import get_args, get_origin

import pytest

from tests.conformance.stand_ins import Commands, RandomSideModel, sandbox_fusion_url
from tests.conformance.test_cheating import EXAMPLES, sql_examples
from tests.conversations.helpers import conformance_case
from tests.kit.mocks import teacher
from tests.kit.quick_recipes import quick_interpolations  # noqa: F401
from tests.kit.templates import real_chat
from tests.tools.helpers import task_with
from tests.tools.test_verl_tools import CONFIG
from verl_agentic import Advantage, Context, Shaper, SideModel, Signal
from verl_agentic.conformance import check_plugin, checks_for
from verl_agentic.conformance.samples import Samples
from verl_agentic.plugin.registry import Registry
from verl_agentic.training.checks import check_numbers
from verl_agentic.training.trained_model import Origin, TrainedModels

REGISTRY = Registry()
PLUGINS = {f"{entry.plugin.kind}-{entry.plugin.name}": entry.plugin for entry in REGISTRY}
USER_CODE = str(Path(__file__).with_name("user_code.py"))
GUARD_CODE = str(Path(__file__).with_name("guard_code.py"))
MCP_SERVER = str(Path(__file__).parents[1] / "tools" / "mcp_server.py")

SKIPPED_CHECKS = {
    "reward-mars2": ({"order"}, "It is defined over solutions in the order that they were made."),
    "reward-deep_dxsearch": ({"cheating"}, "Its answer is a list of up to five, so it hedges by design."),
    "reward-reported": ({"cheating"}, "Its scores are those of the user's agent."),
    "reward-verl": ({"cheating"}, "Its scores are verl's, for the data sources that verl knows."),
    "reward-reward_model": ({"cheating"}, "Its scores are those of the user's model."),
    "loss-verl.clip_cov": ({"order", "state", "micro_batches", "padding", "idle_rows"}, "verl draws tokens at random."),
    "loss-verl.kl_cov": ({"micro_batches", "idle_rows"}, "verl ranks the tokens of each micro-batch."),
}
"""The only exceptions. No plugin is left out whole."""
ELSEWHERE = (
    "tool-browser",
    "tool-miniwob",
    "environment-gem",
    "environment-textarena",
    "environment-verifiers",
    "tool-scienceworld",
)
"""`make test-environments` checks these, as they need another Python or start slowly."""
DATA = Path(__file__).parents[2] / "recipes" / "data"


def build(key, **parameters):
    """Each parameter that takes a side model gets one, even if it is optional."""
    for name, field in PLUGINS[key].model_fields.items():
        if takes_side_model(field.annotation):
            models = [RandomSideModel(), RandomSideModel(path="other")]
            several = {list: models, dict: {"helper": models[0]}}
            parameters.setdefault(name, several.get(get_origin(field.annotation), models[0]))
    return PLUGINS[key](**parameters)


def takes_side_model(annotation):
    return annotation is SideModel or any(map(takes_side_model, get_args(annotation)))


def written(file, text):
    file.write_text(text)
    return str(file)


def parameters_for(key, folder, request):
    match key:
        case "agent-own_agent":
            return {"path": USER_CODE, "function": "ask_twice"}
        case "agent-itp" | "agent-wma" | "environment-dream_env":
            return {"reasons": False}
        case "guard-agentwall":
            return {"allow": [{"arguments": {"text": "2*"}}], "limits": [{"max": 2, "turns": 2}]}
        case "guard-harmony_guard":
            return {"rules": [{"id": name, "description": "Be brief."} for name in "AB"]}
        case "guard-ledger_agent":
            return {"paths": {"echo": "said.{text}"}, "path": GUARD_CODE, "rules": {"echo": "is_known"}}
        case "guard-policy_guard":
            return {"model": teacher(lambda text: ["Verdict: pass", "?"][len(text) % 2]), "policy": "Be brief."}
        case "guard-severa":
            return {"path": GUARD_CODE}
        case "reward-argen":
            return {"path": GUARD_CODE, "rules": "too_long"}
        case "reward-prore":
            return {"evaluator": teacher('{"name": "echo", "arguments": {"text": "5"}}')}
        case "loss-verl.dro":
            return {"dro_beta": 0.1}
        case "reward-compute_score":
            return {"path": USER_CODE, "reward_model": None}
        case "tool-encyclopedia":
            return {"corpus": written(folder / "corpus.jsonl", '{"title": "2", "abstract": "Even.", "text": "Prime."}')}
        case "tool-medical_records":
            return {name: DATA / f"diagnosis_{name}.jsonl" for name in ("diseases", "cases")}
        case "tool-openenv":
            return {"app": "tests.environments.openenv_stand_in:app"}
        case "tool-function":
            return {"path": USER_CODE, "function": "shout"}
        case "tool-gym":
            return {"id": "FrozenLake-v1"}
        case "tool-mcp":
            return {"command": [sys.executable, MCP_SERVER], "only": ["add"], "forking": "stateless"}
        case "tool-sandbox_fusion":
            return {"url": request.getfixturevalue("code_server")}
        case "tool-search":
            return {"corpus": written(folder / "corpus.txt", "2 and 3 make 5.\nOslo is in Norway.")}
        case "tool-textworld":
            return {"generate": "custom --world-size 1 --nb-objects 2 --quest-length 1", "games_dir": str(folder)}
        case "tool-verl":
            config = CONFIG.replace("tools.verl_tool.Guess", "conformance.verl_tool.Repeat")
            return {"path": written(folder / "tools.yaml", config), "forking": "replay"}
    return {}


def arguments_for(key, folder):
    """Those of `check_plugin`."""
    match key.split("-"):
        case "strategy", "magrpo" | "hila" as name:
            return {"after": [build(f"agent-{name}")]}
        case "strategy", "sirius":
            return {"after": [build("agent-unitymas_o")]}
        case "strategy", "stepagent":
            steps = [("assistant", "call 0"), ("tool", "2"), ("assistant", "5")]
            return {"tasks": [task_with("5", demonstration=[{"role": role, "content": text} for role, text in steps])]}
        case "searcher", "mass":
            return {"after": [build("agent-mass")]}
        case "searcher", "meta_ttl":
            return {"after": [build("strategy-meta_ttl", attempts=2)]}
        case "agent", "tool_r1":
            return {"after": [build("tool-tool_r1"), build("tool-calculator")], "tasks": [task_with()]}
        case "tool", "tool_r1":
            return {"after": [build("agent-tool_r1")], "tasks": [task_with()]}
        case "reward", "reported":
            return {"after": [build("agent-own_agent", path=USER_CODE, function="ask_and_report")]}
        case "tool_manager", "template":
            return {"tokenizer": real_chat("qwen2_5").tokenizer}
        case "tool", "sql":
            return {"after": [Commands(texts=["SELECT * FROM pets"])], "tasks": [sql_examples(folder)[0].task]}
        case "tool", "textworld":
            return {"after": [Commands(texts=["look", "inventory"])], "tasks": [task_with(seed=1)]}
        case "tool", "gym":
            return {"after": [Commands(texts=["0", "1", "2"])]}
        case "tool", "bash":
            return {"after": [Commands(texts=["echo a >> notes; cat notes", "false"])], "tasks": [task_with()]}
        case "reward", "hidden_tests":
            after = [Commands(texts=["echo a >> notes", "false"]), build("tool-workspace", editor=False)]
            return {"after": after, "tasks": [task_with(test_command="cat notes")]}
        case "tool", "python" | "workspace":
            return {"tasks": [task_with()]}  # Each episode starts a sandbox, so one task will do.
        case "reward", "action_match" | "craft_gui":
            return {"tasks": [task_with("5", reference_actions=[{"name": "echo", "arguments": {"text": "2 + 3"}}])]}
        case "reward", "ui_copilot":
            return {"tasks": [task_with(expected_call="recall")]}
        case "reward", "verl":
            return {"tasks": [task_with("5", data_source="openai/gsm8k")]}
        case "reward", name if name in EXAMPLES:
            return {"tasks": [EXAMPLES[name](folder)[0].task]}  # test_cheating.py has the answers to them.
    return {}


def suppliers(plugin):
    """The shapers and advantages of its method that give what it needs."""
    same_name = (key for key, other in PLUGINS.items() if other.name == plugin.name and other is not type(plugin))
    others = [build(key) for key in same_name if issubclass(PLUGINS[key], Shaper | Advantage)]
    return [other for other in others if other.gives() & plugin.needs()]


@pytest.fixture
def code_server():
    with sandbox_fusion_url() as url:
        yield url


def case(key):
    is_quick = key.split("-")[0] in ("selector", "advantage", "loss") and "verl." not in key
    return pytest.param(key, marks=[] if is_quick else [pytest.mark.slow])


@pytest.mark.parametrize("key", [case(key) for key in PLUGINS if key not in ELSEWHERE])
def test_it_conforms(key, tmp_path, request):
    """Nothing filters the registry, so a new plugin that cannot be built fails here until it is given what it needs."""
    plugin, own = conformance_case(key) or (build(key, **parameters_for(key, tmp_path, request)), {})
    skipped, _ = SKIPPED_CHECKS.get(key, (set(), ""))
    assert set(checks_for(plugin)) > skipped
    check_plugin(plugin, skip=skipped, **{"after": suppliers(plugin)} | arguments_for(key, tmp_path) | own)


@pytest.mark.slow
@pytest.mark.parametrize("sample", ["ties", "group_of_one", "empty_turn", "varied"])
def test_signals_that_measure_in_the_trainer_take_the_made_up_groups(sample, tiny_model_path):
    """Rollouts don't call `measure_step`, so the suite alone would pass these without running them."""
    signals = [key for key, plugin in PLUGINS.items() if issubclass(plugin, Signal)]
    in_trainer = [build(key) for key in signals if PLUGINS[key].measure_step is not Signal.measure_step]
    assert in_trainer
    TrainedModels(in_trainer).start(Origin(tiny_model_path), checkpoint=None)
    for signal in in_trainer:
        groups = getattr(Samples(signal.needs()), sample)()
        signal.measure_step(groups, Context())
        check_numbers(groups, signal)
        assert signal.gives() <= groups[0].episodes[0].turns[0].signals.keys()


def test_no_plugin_is_missing_from_the_sweep():
    assert not REGISTRY.broken
    assert len(PLUGINS) == len(list(REGISTRY)) > 200
    assert SKIPPED_CHECKS.keys() <= PLUGINS.keys()
