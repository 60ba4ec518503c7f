"""Runs an episode of `verifiers` a turn at a time. To it, the policy is a chat server on loopback."""

import asyncio
import json
import secrets
from contextlib import AsyncExitStack
from typing import Any

import verifiers.v1 as vf
from aiohttp import ClientSession, ClientTimeout, web
from verifiers.v1.configs.client import EvalClientConfig
from verifiers.v1.dialects.chat import message_to_wire
from verifiers.v1.harnesses.utils.mcp import call_mcp, connect_mcp

from verl_agentic_methods.environments._guests.errors import InfrastructureError, InputError

__all__ = ["ChatLoop"]

Json = dict[str, Any]


class ChatLoop(vf.Harness[vf.HarnessConfig]):
    """A harness like `null`, which would download its packages and start a program for each message."""

    APPENDS_SYSTEM_PROMPT = SUPPORTS_MCP = SUPPORTS_RESUME = SUPPORTS_TOOL_INTERCEPTION = True
    EXECUTES_CODE = NEEDS_CONTAINER = False

    async def launch(
        self,
        ctx: Any,
        trace: Any,
        runtime: Any,
        endpoint: str,
        secret: str,
        mcp_urls: dict[str, str],
        data: Any,
        tool_interception_url: str | None = None,
    ) -> Any:
        system, prompt = self.resolve_prompt(data)
        messages = [{"role": "system", "content": system}] if system else []
        messages += [{"role": "user", "content": prompt}] if isinstance(prompt, str) else map(message_to_wire, prompt)
        async with AsyncExitStack() as stack:
            headers = {"Authorization": f"Bearer {secret}"}
            http = await stack.enter_async_context(ClientSession(headers=headers, timeout=ClientTimeout()))
            tools, *servers = await connect_mcp({"mcpServers": {k: {"url": v} for k, v in mcp_urls.items()}}, stack)

            async def post(url: str, body: Json) -> Json:
                async with http.post(url, json=body) as response:
                    if not response.ok:  # Also how a task's `stop` ends the episode.
                        raise RuntimeError(await response.text())
                    return await response.json()

            async def result(call: Json) -> Json:
                name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"] or "{}")
                if tool_interception_url:
                    asked = {"tool_call_id": call["id"], "name": name, "arguments": arguments}
                    decision = await post(tool_interception_url, asked)
                    if decision["action"] == "stop":
                        raise RuntimeError(decision["reason"])
                    if decision["action"] == "deny":
                        return decision["message"]
                content = await call_mcp(servers[1], servers[0], name, arguments)
                return {"role": "tool", "tool_call_id": call["id"], "name": name, "content": content}

            request = {"model": ctx.model, "messages": messages} | ({"tools": tools} if tools else {})
            while True:
                message = (await post(f"{endpoint}/chat/completions", request))["choices"][0]["message"]
                if not message.get("tool_calls"):
                    return vf.ProgramResult(exit_code=0, stdout="", stderr="")
                messages += [message, *[await result(call) for call in message["tool_calls"]]]


class Episode:
    """An answer has the `messages` that are new to the policy, the `tools`, and at the end the `reward`."""

    def __init__(self, environment: Any, task: Any) -> None:
        self._loop = asyncio.new_event_loop()
        self._requests: asyncio.Queue[Json | None] = asyncio.Queue()
        self._replies: asyncio.Queue[Json] = asyncio.Queue()
        self._seen = 0
        """How many messages of the conversation the policy has."""
        self._episode = self._loop.create_task(self._run(environment, task))
        self._episode.add_done_callback(lambda _: self._requests.put_nowait(None))

    def reset(self) -> Json:
        if (first := self._advance())["done"]:
            raise InfrastructureError("the episode ended before the policy's first turn")
        return first

    def step(self, text: str, calls: list[tuple[str, Json]]) -> Json:
        message: Json = {"role": "assistant", "content": text}
        for index, (name, arguments) in enumerate(calls):
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"id": f"call_{self._seen}_{index}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        self._replies.put_nowait(message)
        self._seen += 1
        return self._advance()

    def close(self) -> None:
        self._episode.cancel()
        self._loop.run_until_complete(asyncio.wait([self._episode]))

    def _advance(self) -> Json:
        """Runs until the policy is asked again, or the episode is scored."""
        if (request := self._loop.run_until_complete(self._requests.get())) is None:
            return {"messages": [], "reward": self._episode.result(), "done": True}
        conversation, seen = request["messages"], self._seen
        if seen and (len(conversation) <= seen or conversation[seen - 1]["role"] != "assistant"):
            raise InputError("the environment starts another conversation with the policy, and only one can be trained")
        self._seen = len(conversation)
        messages = [{"role": message["role"], "content": _text(message.get("content"))} for message in conversation]
        tools = [tool["function"] for tool in request.get("tools") or ()]
        return {"messages": messages[seen:], "tools": tools, "reward": 0.0, "done": False}

    async def _run(self, environment: Any, task: Any) -> float:
        app, path = web.Application(client_max_size=2**30), secrets.token_urlsafe()
        app.router.add_post(f"/{path}/v1/chat/completions", self._complete)
        runner = web.AppRunner(app, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        client = EvalClientConfig(base_url=f"http://127.0.0.1:{runner.addresses[0][1]}/{path}/v1", api_key_var="NO_KEY")
        async with environment.serving():
            context = vf.ModelContext(client=client, model="policy", sampling=vf.SamplingConfig())
            episode = await environment.run_episode(task, context)
        if not episode.ok:
            errors = [*(error for trace in episode.traces for error in trace.errors), *episode.errors]
            raise InfrastructureError("; ".join(f"{error.type}: {error.message}" for error in errors))
        (own,) = (trace for trace in episode.traces if trace.agent.config.client == client)
        return float(own.reward)

    async def _complete(self, request: web.Request) -> web.Response:
        self._requests.put_nowait(await request.json())
        message = await self._replies.get()
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        head = {"id": f"reply-{self._seen}", "object": "chat.completion", "created": 0, "model": "policy"}
        return web.json_response({**head, "choices": [choice]})


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return content or ""
    return "\n".join(part.get("text", f"[{part['type']}]") for part in content)
