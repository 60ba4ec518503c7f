"""Served models that reason, give no log-probabilities or refuse parameters."""

import json

import pytest

from verl_agentic import InfrastructureError, SideModel, run_sync
from verl_agentic.side_models.replies import read_choice

HI = [{"role": "user", "content": "Hi"}]
THOUGHT = ["Yes", ",", " at", " first", " sight", "."]
STYLES = ["reasoning_content", "reasoning", "tags", "opened by the template", "parts", "hidden"]


def reasoning_model(style, final):
    """It thinks "Yes, ..." before its final words. Its likeliest first token is that of its reasoning."""

    def respond(request):
        if style == "hidden":  # As OpenAI's API does.
            for name in sorted(request.keys() & {"max_tokens", "temperature", "logprobs"}):
                return 400, json.dumps({"error": {"message": f"Unsupported parameter: '{name}'", "param": name}})
        limit = request.get("max_tokens") or request.get("max_completion_tokens") or 99
        thought, said = "".join(THOUGHT[:limit]), final if limit > len(THOUGHT) else None
        text = thought + (f"</think>\n\n{said}" if said else "")
        message = {
            "tags": {"content": f"<think>{text}"},
            "opened by the template": {"content": text},
            "parts": {"content": [{"type": "thinking", "thinking": thought}, {"type": "text", "text": said or ""}]},
            "hidden": {"content": said or ""},
        }.get(style, {"content": said, style: thought})
        first = {"token": "Yes", "logprob": 0.0}
        logprobs = {"content": [first | {"top_logprobs": [first]}]} if request.get("logprobs") else None
        choice = {"message": message, "logprobs": logprobs, "finish_reason": "stop" if said else "length"}
        return 200, json.dumps({"choices": [choice]})

    return respond


@pytest.mark.parametrize("style", STYLES)
def test_the_verdict_is_that_of_the_final_text(server, style):
    server.fault = reasoning_model(style, "No.")
    assert run_sync(server.model.choose(HI, ["Yes", "No"])) == [0, 1]
    server.requests.clear()
    assert run_sync(server.model.entails([("a", "b")])) == [0] and len(server.requests) == 1


@pytest.mark.parametrize("style", STYLES)
def test_reasoning_neither_spends_the_token_limit_nor_shows_in_the_reply(server, style):
    server.fault = reasoning_model(style, "Add first.")
    assert [run_sync(server.model.chat(HI, max_tokens=2)) for _ in range(2)] == ["Add first."] * 2


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("final", [None, "I cannot tell."])
def test_reasoning_without_a_verdict_is_a_failure(server, style, final):
    server.fault = reasoning_model(style, final)
    for _ in range(2):
        with pytest.raises(InfrastructureError, match=r"not one of|token limit"):
            run_sync(server.model.choose(HI, ["Yes", "No"]))


def test_a_model_that_does_not_reason_keeps_its_limit(server):
    def respond(request):
        limit = request.get("max_tokens", 9)
        choice = {"message": {"content": "abcde"[:limit]}, "finish_reason": "length" if limit < 5 else "stop"}
        return 200, json.dumps({"choices": [choice]})

    server.fault = respond
    assert [run_sync(server.model.chat(HI, max_tokens=2)) for _ in range(3)] == ["ab"] * 3
    assert [request.get("max_tokens") for request in server.requests] == [2, 8194, 2, 2]


@pytest.mark.parametrize("style", STYLES)
def test_no_request_goes_without_a_token_limit(server, style):
    server.fault = reasoning_model(style, "No.")
    model = SideModel(path="big", url=server.url, reasoning_tokens=50)
    assert (run_sync(model.choose(HI, ["Yes", "No"])), run_sync(model.chat(HI, max_tokens=2))) == ([0, 1], "No.")
    assert max(request.get("max_tokens") or request["max_completion_tokens"] for request in server.requests) == 306


@pytest.mark.parametrize(
    "refusal",
    [
        "'max_tokens' or 'max_completion_tokens' is too large. This model's maximum context length is 4096 tokens",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 4096]",
        "max_tokens=8194 cannot be greater than max_model_len=max_total_tokens=4096.",
    ],
)
def test_a_limit_that_is_too_high_is_lowered(server, refusal):
    answer = reasoning_model("tags", "No.")
    server.fault = lambda request: (400, refusal) if request["max_tokens"] > 4096 else answer(request)
    assert run_sync(server.model.chat(HI, max_tokens=2)) == "No."
    assert [request["max_tokens"] for request in server.requests] == [2, 8194, 4097, 2048]


def test_a_server_that_takes_no_limit_is_not_asked_without_one(server):
    server.fault = lambda request: (400, "max_tokens and max_completion_tokens are not supported")
    with pytest.raises(InfrastructureError, match="not supported"):
        run_sync(server.model.chat(HI, max_tokens=5))
    assert [request.get("max_tokens") or request["max_completion_tokens"] for request in server.requests] == [5, 5]


def test_further_fields_reach_the_server(server):
    fields = {"chat_template_kwargs": {"enable_thinking": False}}
    for model in (SideModel(path="served", url=server.url, extra_body=fields), server.model):
        run_sync(model.chat(HI, max_tokens=5))
    assert server.requests[0] == server.requests[1] | fields != server.requests[1]


def test_a_refused_limit_goes_by_its_other_name(server):
    server.fault = lambda request: (
        (400, "use 'max_completion_tokens', not 'max_tokens'") if "max_tokens" in request else None
    )
    assert run_sync(server.model.chat(HI, max_tokens=5)) == "hello"
    assert server.requests[-1]["max_completion_tokens"] == 5


def test_a_refusal_that_only_repeats_the_request_changes_no_later_one(server):
    server.fault = lambda request: (400, json.dumps(request))
    with pytest.raises(InfrastructureError):
        run_sync(server.model.chat(HI, max_tokens=5))
    server.fault = lambda request: None
    run_sync(server.model.chat(HI, max_tokens=5))
    assert server.requests[-1] == server.requests[0]


def test_the_text_is_read_where_first_tokens_cannot_tell(server):
    server.reply = lambda *_: "10"
    assert run_sync(server.model.choose(HI, ["1", "10"])) == [0, 1]
    assert run_sync(server.model.choose(HI, ["10", "20"])) == [1, 0]
    server.reply = lambda _, request: {"**": 0.99, "Yes": 0.001} if "logprobs" in request else "**No**"
    assert run_sync(server.model.choose(HI, ["Yes", "No"])) == [0, 1]


@pytest.mark.parametrize(
    ("reply", "chosen"),
    [
        (' "No". ', "No"),
        ("**YES**", "Yes"),
        ("no, it says yes", "No"),
        ("No - it is 7.", "No"),
        ("No\r\nIt is 7.", "No"),
        ("They differ.\n\n**Verdict:** No", "No"),
        ("They agree. So the answer is yes.", "Yes"),
        ("They differ.\n$\\boxed{\\text{No}}$", "No"),
        ('It says "Verdict: Yes". No.', "No"),
        ("Score: 10", "10"),
        ("1\nIt is poor.", "1"),
        ("1. It is short.\n2. It is wrong.", None),
        ("1.5", None),
        ("No doubt it agrees", None),
        ("Yes or No", None),
        ("Yes/No", None),
        ("No. It only says\nYes", None),
        ('It ends with "Verdict: Yes"', None),
        ("The candidate answer is Yes.", None),
        ("", None),
    ],
)
def test_a_verdict_opens_or_ends_the_reply(reply, chosen):
    options = ["Yes", "No", "1", "10"]
    assert read_choice(reply, options) == (chosen and options.index(chosen))
