import pytest

from verl_agentic import Setup
from verl_agentic_methods.environments.reasoning_gym import ReasoningGym
from verl_agentic_methods.tools.sandbox_fusion import SandboxFusion
from verl_agentic_methods.verifiers.math import Math
from verl_agentic_methods.verifiers.sql_match import SqlMatch
from verl_agentic_methods.verifiers.unit_tests import UnitTests


@pytest.mark.parametrize(
    ("plugin", "parameters"),
    [(Math, {}), (ReasoningGym, {}), (SqlMatch, {}), (UnitTests, {}), (SandboxFusion, {"url": "http://127.0.0.1:1"})],
)
def test_the_models_slow_code_cannot_count_as_a_failure(plugin, parameters):
    with pytest.raises(ValueError, match="`time_limit`"):
        plugin(time_limit=5, timeout=5, **parameters).check(Setup())
