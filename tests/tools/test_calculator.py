import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from verl_agentic_methods.tools.calculator import Calculator


def calculate(expression, **parameters):
    return asyncio.run(Calculator(**parameters).run(expression))


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        (" 12 * 34 =", "408"),
        ("0.1 + 0.2", "0.3"),
        ("2^64 + 1", "18446744073709551617"),
        ("1 / 3 * 3", "1"),
        ("2 / 3", "0.666666666667"),
        ("10**15 + 1/2", "1000000000000000.5"),
        ("-7 // 2 + 7 % 4", "-1"),
        ("007 \u00d7 1.05e2", "735"),
        ("sqrt(2)", "1.414213562373"),
        ("27 ** (1/3)", "3"),
        ("round(2.5) + round(-1.25, 1)", "1.7"),
        ("max(floor(1.5), ceil(1.5), min(abs(-9), 4))", "4"),
    ],
)
def test_arithmetic_is_exact(expression, value):
    assert calculate(expression) == value


@pytest.mark.parametrize(
    ("error", "expressions"),
    [
        ("too large", ["9**9**9", "1e999999999", "10**999 * 10**999", "round(1, 10**9)", "0.5**-99999", "1+" * 999]),
        ("division by zero", ["1/0", "1%0", "0**-1", "0**-0.5"]),
        ("not an arithmetic", ["", "x", "open(1)", "(1).real", "'1'", "1,000", "1j", "sqrt(-1)", "(" * 400, "max()"]),
    ],
)
def test_what_cannot_be_worked_out_is_an_error(error, expressions):
    for result in map(calculate, expressions):
        assert result.status == "error" and error in result.text


def test_digits():
    assert calculate("2 / 3", digits=2) == "0.67"


@settings(max_examples=100)
@given(st.lists(st.sampled_from([*"0129.e+-*/%^(), ", "**", "sqrt(", "round(", "99"]), max_size=12).map("".join))
def test_nothing_raises(expression):
    result = calculate(expression)
    assert result.lstrip("-").replace(".", "", 1).isdigit() if isinstance(result, str) else result.status == "error"
