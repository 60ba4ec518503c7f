"""A domain with the interface of τ²-bench's. A lamp shines once support restores its power and the user switches it."""

from types import SimpleNamespace


class Toolkit:
    def __init__(self, reads, writes):
        self.reads, self.writes = reads, writes

    def get_tools(self):
        def tool(name):
            function = {"name": name, "description": f"Does {name}.", "parameters": {"properties": {}}}
            return SimpleNamespace(openai_schema={"function": function})

        return {name: tool(name) for name in self.reads + self.writes}

    def tool_mutates_state(self, name):
        return name in self.writes


class Lamp:
    tools, user_tools = Toolkit(["meter", "calculate"], ["restore"]), Toolkit(["look"], ["switch"])
    to_json_str = str

    def __init__(self, solo_mode):
        self.solo_mode, self.power, self.on, self.shines = solo_mode, False, False, False

    def get_policy(self):
        return "Restore the power first."

    def set_state(self, data, actions, history):
        vars(self).update(data or {})

    def make_tool_call(self, name, requestor, **arguments):
        if not self.solo_mode and name not in (self.user_tools if requestor == "user" else self.tools).get_tools():
            raise ValueError(f"no tool {name}")
        self.power, self.on = self.power or name == "restore", self.on ^ (name == "switch")
        return {"meter": self.power, "look": self.shines}.get(name, "ok")

    def sync_tools(self):
        self.shines = self.power and self.on

    def get_db_hash(self):
        return self.power

    def get_user_db_hash(self):
        return self.on

    def run_env_assertion(self, assertion, raise_assertion_error):
        return getattr(self, assertion.func_name)


get_environment = Lamp
