"""Reading a tool's JSON file of records."""

import io
import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from verl_agentic import InputError

Record = TypeVar("Record", bound=BaseModel)


def read_records(path: Path, kind: type[Record]) -> list[Record]:
    """From JSON Lines, or from a JSON list."""
    data, place, records = path.read_bytes(), "", []
    try:
        text = data.decode(json.detect_encoding(data))
        if text.lstrip().startswith("["):
            for number, item in enumerate(json.loads(text), 1):
                place = f", record {number}"
                records.append(kind.model_validate(item))
        else:
            for number, line in enumerate(io.StringIO(text, newline=None), 1):
                place = f", line {number}"
                records += [kind.model_validate_json(line)] if line.strip() else []
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(": ".join([f"{path}{place}", *map(str, first["loc"][:1]), first["msg"]])) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON in Unicode: {error}") from None
    if not records:
        raise InputError(f"{path} has no record")
    return records
