"""The Responses and Messages APIs, and bad requests in all three, through the real clients."""

import json

import anthropic
import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.kit.mocks import hermes
from tests.kit.reading import masked_text, row_ids, texts
from tests.own_agent.playing import ADD, GO, Clients, converse, saying
from verl_agentic import StopReason

pytestmark = pytest.mark.slow

CALLS = f"Let me see.\n{hermes('add', a=2, b=3)}\n{hermes('add', a=1, b=1)}"
SYSTEM = "Be brief."
CHAT_TOOLS = [{"type": "function", "function": ADD}]
RESPONSES_TOOLS = [{"type": "function", **ADD}]
MESSAGES_TOOLS = [{"name": "add", "description": "Adds.", "input_schema": ADD["parameters"]}]


def by_chat(clients):
    messages = [{"role": "system", "content": SYSTEM}, *GO]
    said = clients.chat(messages=messages, tools=CHAT_TOOLS).choices[0].message
    results = [{"role": "tool", "tool_call_id": c.id, "content": n} for c, n in zip(said.tool_calls, "52", strict=True)]
    return clients.chat(messages=[*messages, said, *results], tools=CHAT_TOOLS).choices[0].message.content


def by_responses(clients, history, stream=False):
    def respond(**options):
        options |= {"model": "policy", "instructions": SYSTEM, "tools": RESPONSES_TOOLS}
        if not stream:
            return Response.model_validate(clients.post("/responses", options))
        with clients.openai.responses.stream(**options) as events:
            deltas = "".join(event.delta for event in events if event.type == "response.output_text.delta")
            assert deltas == events.get_final_response().output_text
            return events.get_final_response()

    first = respond(input="Go.")
    _, *calls = first.output
    assert (first.output_text, json.loads(calls[0].arguments)) == ("Let me see.", {"a": 2, "b": 3})
    results = [
        {"type": "function_call_output", "call_id": c.call_id, "output": n} for c, n in zip(calls, "52", strict=True)
    ]
    if history == "previous_response_id":
        return respond(input=results, previous_response_id=first.id).output_text
    said = [item.model_dump() if history == "items" else {"type": history, "id": item.id} for item in first.output]
    return respond(input=[*GO, *said, *results]).output_text


def by_messages(clients, stream=False):
    def message(messages):
        options = {"model": "policy", "max_tokens": 500, "system": [{"type": "text", "text": SYSTEM}]}
        if not stream:
            return clients.message(messages, tools=MESSAGES_TOOLS, **options)
        with clients.anthropic.messages.stream(messages=messages, tools=MESSAGES_TOOLS, **options) as events:
            return events.get_final_message()

    first = message(GO)
    anthropic.types.Message.model_validate(first.to_dict())
    text, *calls = first.content
    assert (first.stop_reason, text.text, calls[0].input) == ("tool_use", "Let me see.", {"a": 2, "b": 3})
    results = [{"type": "tool_result", "tool_use_id": c.id, "content": n} for c, n in zip(calls, "52", strict=True)]
    last = message([*GO, {"role": "assistant", "content": first.content}, {"role": "user", "content": results}])
    assert (last.stop_reason, last.usage.output_tokens) == ("end_turn", 2)
    return last.content[0].text


@pytest.mark.parametrize(
    "agent",
    [
        lambda clients: by_responses(clients, "items"),
        lambda clients: by_responses(clients, "items", stream=True),
        lambda clients: by_responses(clients, "item_reference"),
        lambda clients: by_responses(clients, "previous_response_id"),
        by_messages,
        lambda clients: by_messages(clients, stream=True),
    ],
)
def test_every_api_gives_the_chat_apis_row(agent):
    expected, episode = (converse(each, saying(CALLS, "5")) for each in (by_chat, agent))
    (row,) = episode.rows()
    assert row_ids(row) == row_ids(expected.turns) and texts(episode) == ["5", "2"] and episode.reward == 1


def test_each_event_of_a_response_has_the_fields_that_the_sdk_declares():
    def agent(clients):
        events = [event.to_dict() for event in clients.respond(tools=RESPONSES_TOOLS, stream=True)]
        TypeAdapter(list[ResponseStreamEvent]).validate_python(events)
        assert [event["sequence_number"] for event in events] == list(range(17))

    converse(agent, saying(CALLS))


def test_each_api_says_why_a_reply_ended():
    def agent(clients):
        cut = clients.respond(max_output_tokens=3)
        assert (cut.status, cut.incomplete_details.reason, cut.output_text) == (
            "incomplete",
            "max_output_tokens",
            "one",
        )
        assert [*clients.respond(max_output_tokens=3, stream=True)][-1].type == "response.incomplete"
        assert clients.message(max_tokens=3).stop_reason == "max_tokens"
        stopped = clients.message(stop_sequences=[" two"])
        assert (stopped.stop_reason, stopped.stop_sequence, stopped.content[0].text) == ("stop_sequence", " two", "one")

    converse(agent, saying(*["one two three"] * 4))


def test_a_prefill_is_continued_and_not_trained_and_its_stop_string_does_not_count():
    def agent(clients):
        begun = [*GO, {"role": "assistant", "content": "```json"}]
        assert clients.message(begun, stop_sequences=["```"]).content[0].text == "\n5\n"
        clients.message([*GO, {"role": "assistant", "content": "```json\n5\n```"}, {"role": "user", "content": "So?"}])

    episode = converse(agent, generator := saying("```json\n5\n``` or so", "5"))
    (row,) = episode.rows()
    assert masked_text(row, 1, generator.chat) == "\n5\n```5<|im_end|>"


def test_a_result_and_the_users_next_words_extend_the_row():
    def agent(clients):
        first = clients.message(tools=MESSAGES_TOOLS)
        result = {"type": "tool_result", "tool_use_id": first.content[0].id, "content": [{"type": "text", "text": "5"}]}
        more = {"role": "user", "content": [result, {"type": "text", "text": "Hurry."}]}
        clients.message([*GO, {"role": "assistant", "content": first.content}, more], tools=MESSAGES_TOOLS)

    episode = converse(agent, generator := saying(hermes("add", a=2, b=3), "5"))
    (row,) = episode.rows()
    assert "5\n</tool_response><|im_end|>\n<|im_start|>user\nHurry." in masked_text(row, 0, generator.chat)


def with_blocks(*content):
    return {"messages": [{"role": "user", "content": list(content)}]}


CHAT = {"messages": GO, "tools": CHAT_TOOLS}
BAD_CALL = {"type": "function_call", "call_id": "c", "name": "add", "arguments": "{oops"}
BAD_REQUESTS = [
    (Clients.chat, {"tool_choice": "required"}, "has no tools"),
    (Clients.chat, CHAT | {"tool_choice": {"type": "function", "function": {"name": "sub"}}}, "names 'sub'"),
    (Clients.chat, CHAT | {"tool_choice": "any"}, "tool_choice: expected"),
    (Clients.chat, {"tools": CHAT_TOOLS * 2}, "two have the name 'add'"),
    (Clients.chat, {"tools": [{"type": "function", "function": {}}]}, "tools.0.name"),
    (Clients.chat, {"tools": [{"type": "function", "function": "add"}]}, "tools.0"),
    (Clients.chat, {"tools": [{"function": {"name": "f", "parameters": {"properties": ["a"]}}}]}, "`properties`"),
    (Clients.chat, {"response_format": {"type": "yaml"}}, "response_format.type"),
    (Clients.chat, {"response_format": {"type": "json_schema"}}, "needs its `schema`"),
    (Clients.chat, {"n": 1000}, "n: Input should be less than or equal to 128"),
    (Clients.chat, {"logprobs": True}, "`logprobs`"),
    (Clients.respond, {"input": []}, "no message"),
    (Clients.respond, {"input": 7}, "input"),
    (Clients.respond, {"input": [{"role": "user"}]}, "input.0.content"),
    (Clients.respond, {"input": [*GO, BAD_CALL]}, "input.1.arguments: not valid JSON"),
    (Clients.respond, {"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "`data:` URL"),
    (Clients.respond, {"input": [{"type": "computer_call"}]}, "computer_call"),
    (Clients.respond, {"tools": [{"type": "web_search"}]}, "web_search"),
    (Clients.respond, {"previous_response_id": "resp_1"}, "'resp_1' is not an id of this episode"),
    (Clients.respond, {"background": True}, "`background`"),
    (Clients.respond, {"max_output_tokens": 0}, "max_output_tokens"),
    (Clients.respond, {"input": [{"type": "function_call_output", "call_id": "c", "output": "5"}]}, "not that call"),
    (Clients.message, with_blocks({"type": "tool_result", "tool_use_id": "c"}), "'c', but not that call"),
    (Clients.message, {"extra_body": {"thread": {"type": "continue", "previous_message_id": "m"}}}, "'m' is not an id"),
    (Clients.message, {"messages": []}, "messages"),
    (Clients.message, {"messages": [{"role": "assistant", "content": "Well"}]}, "no message"),
    (Clients.message, with_blocks({"type": "image", "source": {}}), "`data:` URL"),
    (Clients.message, with_blocks({"type": "tool_result"}), "messages.0.content.0.tool_use_id"),
    (Clients.message, with_blocks({"type": "tool_use"}), "from the user cannot have"),
    (Clients.message, {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "bash_20250124"),
    (Clients.message, {"tools": [{"name": "add"}]}, "input_schema"),
    (Clients.message, {"tools": MESSAGES_TOOLS, "tool_choice": {"type": "tool"}}, "needs a `name`"),
    (Clients.message, {"tool_choice": {"type": "any"}}, "has no tools"),
]


def test_a_bad_request_is_refused_in_its_apis_shape_and_leaves_no_trace():
    def agent(clients):
        for send, options, cause in BAD_REQUESTS:
            with pytest.raises((openai.BadRequestError, anthropic.BadRequestError)) as caught:
                send(clients, **options)
            body = caught.value.response.json()
            assert cause in body["error"]["message"] and body["error"]["type"] == "invalid_request_error"
            assert body.get("type") == ("error" if send is Clients.message else None)
        with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
            clients.anthropic.with_options(api_key="wrong").models.list()
        with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
            clients.anthropic.messages.batches.list()
        return clients.chat().choices[0].message.content

    episode = converse(agent, saying("5"))
    assert len(episode.turns) == 1 and episode.reward == 1


@pytest.mark.parametrize(
    ("last", "failed"),
    [
        (lambda clients: clients.message(**with_blocks({"type": "image"})), True),
        (lambda clients: clients.openai.embeddings.create(model="any", input="Go."), True),
        (lambda clients: clients.respond([*GO, BAD_CALL]), False),
    ],
)
def test_the_model_is_not_blamed_for_a_crash_on_what_is_not_served(last, failed):
    episode = converse(lambda clients: (clients.chat(), last(clients)), saying("5"), may_crash=True)
    assert (episode.stop is StopReason.FAILURE, episode.trained) == (failed, not failed)
