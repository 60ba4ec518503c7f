"""docs/methods.md has every method, as it is now."""

import re

from docs.methods_table import PAGE, methods, own_parts, page, paper


def test_the_table_is_current():
    assert PAGE.read_text("utf-8") == page(), "Write it anew: python docs/methods_table.py"


def test_every_method_says_what_it_is_and_what_it_rests_on():
    unfounded = [
        method.name
        for method in methods()
        if not (method.summary and paper(method) and any(part["evidence"] for part in own_parts(method)))
    ]
    assert unfounded == ["call_penalty"]  # Our own baseline.


def test_the_guide_names_real_methods():
    guide = PAGE.read_text("utf-8").partition("## Every method")[0]
    named = {name for row in re.findall(r"^\|[^|]*\|([^|]*)\|", guide, re.M) for name in re.findall(r"\[`(\w+)`", row)}
    assert named and named <= {method.name for method in methods()}


def test_only_a_part_with_vectors_is_said_to_have_them():
    table = page()
    assert "advantage `slea_rl`: **code** with vectors" in table
    assert all(f"guide `{name}`: **code**, " in table for name in ("slea_rl", "skillrl", "slim"))
