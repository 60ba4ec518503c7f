"""Tools whose calls take a single text."""

from verl_agentic import Call, CallError, ToolSpec


def text_spec(name: str, description: str, argument: str) -> ToolSpec:
    """The spec of a call that takes one text."""
    schema = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    return ToolSpec(name, description, schema)


def text_of(call: Call, spec: ToolSpec) -> str:
    """The argument of a call to a `text_spec`."""
    (argument,) = spec.parameters["required"]
    value = call.arguments.get(argument)
    if len(call.arguments) != 1 or not isinstance(value, str | int | float):
        raise CallError(f"{spec.name} takes one argument, the text '{argument}'")
    return str(value)
