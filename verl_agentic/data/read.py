"""Reads tasks from files."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from verl_agentic.data.columns import (
    GROUND_TRUTH,
    Columns,
    OptionalPrompt,
    Role,
    find,
    fold,
    is_blank,
    missing_column,
    misspelt,
    names,
    pick,
    ranks,
)
from verl_agentic.data.csv_rows import csv_rows
from verl_agentic.data.files import suffix, task_files, text_blocks
from verl_agentic.data.harbor import harbor_rows
from verl_agentic.data.images import ImageReader, column_images, place_images, refuse_media
from verl_agentic.data.json_rows import json_rows
from verl_agentic.data.layouts import alpaca_prompt, earlier_messages, with_bfcl_answers
from verl_agentic.data.prompts import as_messages, split_reply
from verl_agentic.data.row import Row, RowError, as_json, as_object
from verl_agentic.data.tools import row_tools
from verl_agentic.episode import Message, Task
from verl_agentic.errors import InputError, nearest

logger = logging.getLogger(__name__)

_CONVERSATIONS = ("messages", "conversations", "conversation")
_IN_PARTS = ("instruction", "conversations", "conversation")
"""The prompts of Alpaca and ShareGPT, whose earlier messages may be in other columns."""
_VERL_OBJECTS = ("reward_model", "extra_info", "tools_kwargs", "interaction_kwargs")
_VERL_SPELLING = {fold(name): name for name in (*_VERL_OBJECTS, "data_source", "agent_name")}


def read_tasks(path: str | Path, columns: Columns | None = None, *, needs_prompts: bool = True) -> list[Task]:
    """The tasks in a file, in a dataset folder, or in the files that a pattern such as `train-*.parquet` matches.

    Raises `InputError`, with the file, the row and the cause, rather than leave a row out. Without `needs_prompts`, the
    tasks of a file that has none get an empty `prompt`.
    """
    columns = columns or Columns()
    columns = columns if needs_prompts else OptionalPrompt(**columns.model_dump())
    if not (rows := read_rows(path, columns)):
        raise InputError(f"{path}: holds no tasks.")

    if columns.images and not any(find(row.values, columns.images) for row in rows):
        raise InputError(
            f"{path}: no column '{columns.images}' for the images. {nearest(columns.images, rows[0].values)}"
        )
    prompt_names = _choose(rows, columns, "prompt")
    answer_names = _choose(rows, columns, "answer")
    if not answer_names and (typo := misspelt(rows[0].values, "answer")):
        logger.warning("%s has no answers. If they are in '%s', name it as the answer's column.", path, typo)
    id_name, ids = _ids(rows, columns)
    is_alpaca = prompt_names == ["instruction", "input"] and any(alpaca_prompt(row.values) for row in rows)
    tasks = []
    for row, task_id in zip(rows, ids, strict=True):
        with row.place.blamed():
            prompt = _alpaca(row.values) if is_alpaca else pick(row.values, prompt_names, "prompt")
            # `write_tasks` stores an empty list, so that a file can mix tasks with and without a prompt.
            has_none = not needs_prompts and (not prompt_names or list(prompt.values()) == [[]])
            tasks.append(_task(row, columns, task_id, id_name, prompt, answer_names, has_none))
    if not answer_names and len({task.answer is None for task in tasks}) > 1:
        row = next(row for row, task in zip(rows, tasks, strict=True) if task.answer is None)
        raise row.place.error("the conversation ends without a reply to be its answer, though other rows have one.")
    return tasks


def read_rows(path: str | Path, columns: Columns) -> list[Row]:
    """The rows of the same files, as JSON values."""
    try:
        return [_checked(row) for file in task_files(Path(path).expanduser()) for row in _file_rows(file, columns)]
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}.") from None


def _file_rows(path: Path, columns: Columns) -> Iterator[Row]:
    return with_bfcl_answers(_rows(path, columns), path, _rows)


def _rows(path: Path, columns: Columns) -> Iterator[Row]:
    kind = suffix(path)
    if path.name == "task.toml":
        return harbor_rows(path)
    if kind in (".parquet", ".pq", ".arrow", ".feather"):
        from verl_agentic.data.arrow import arrow_rows

        return arrow_rows(path)
    if kind in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path}: a workbook cannot be read. Save the sheet as CSV.")
    blocks = text_blocks(path)
    first = next(blocks, "")
    is_json = kind not in (".csv", ".tsv") and (kind in (".json", ".jsonl") or first.lstrip().startswith(("{", "[")))
    return (json_rows if is_json else csv_rows)(chain([first], blocks), path, columns)


def _checked(row: Row) -> Row:
    with row.place.blamed():
        refuse_media(row.values)
        return Row(row.place, as_json(_open_verl_objects(row.values)))


def _open_verl_objects(values: dict[str, Any], *, nested: bool = False) -> dict[str, Any]:
    """The row with verl's columns in verl's spelling, and as objects where they were stored as JSON."""
    opened = {}
    for key, value in values.items():
        name = key if nested else _VERL_SPELLING.get(fold(key), key)
        if name in _VERL_OBJECTS and (inner := as_object(value)) is not None:
            value = _open_verl_objects(inner, nested=True) if name == "extra_info" and not nested else inner
        opened[key if name in values else name] = value
    return opened


def _choose(rows: Sequence[Row], columns: Columns, role: Role) -> list[str]:
    """The file's names for the role, from the best rank that it has a value under. A file may have no answers."""
    keys = dict.fromkeys(key for row in rows for key in row.values)
    for rank in ranks(columns, role):
        present = [name for name in rank if find(keys, name) or find(keys, name.partition(".")[0])]
        for row in rows if present else ():
            with row.place.blamed():
                if any(not is_blank(value) for name in present for value in find(row.values, name).values()):
                    return present
    if role == "answer" and not columns.answer:
        return []
    if role == "prompt" and isinstance(columns, OptionalPrompt) and not columns.prompt:
        if typo := misspelt(keys, role):
            cause = "%s has no prompts. If they are in '%s', name it as the prompt's column."
            logger.warning(cause, rows[0].place.file, typo)
        return []
    if empty := [path for name in names(columns, role) for path in find(rows[0].values, name)]:
        raise rows[0].place.error(f"the {role} ('{empty[0]}') is empty, in every row.")
    raise rows[0].place.error(missing_column(rows[0].values, columns, role))


def _ids(rows: Sequence[Row], columns: Columns) -> tuple[str | None, list[str]]:
    """The id column and its values, or the rows' numbers."""
    swe_bench = ["instance_id"] if find(rows[0].values, "FAIL_TO_PASS") else []
    for name in _choose(rows, columns, "id") if columns.id else [*names(columns, "id"), *swe_bench]:
        try:
            return name, _unique_ids(rows, name)
        except InputError:
            if columns.id:
                raise
    return None, [str(number) for number in range(1, len(rows) + 1)]


def _unique_ids(rows: Sequence[Row], name: str) -> list[str]:
    seen: dict[str, Row] = {}
    for row in rows:
        with row.place.blamed():
            task_id = str(_required(pick(row.values, [name], "id"), "id"))
            if seen.setdefault(task_id, row) is not row:
                raise RowError(f"the id '{task_id:.60}' is already that of {seen[task_id].place}.")
    return list(seen)


def _required(found: dict[str, Any], role: Role) -> Any:
    if not found:
        raise RowError(f"the {role} is missing or empty, though other rows have one. Fill it in or remove the row.")
    return next(iter(found.values()))


def _alpaca(values: dict[str, Any]) -> dict[str, Any]:
    """An input is no prompt without its instruction."""
    has_instruction = pick(values, ["instruction"], "prompt")
    return has_instruction and (alpaca_prompt(values) or pick(values, ["instruction", "input"], "prompt"))


def _task(
    row: Row,
    columns: Columns,
    task_id: str,
    id_name: str | None,
    prompt: dict[str, Any],
    answer_names: list[str],
    has_no_prompt: bool,
) -> Task:
    values, read_image = row.values, ImageReader(row.place.file.parent, columns.fetch_images)
    held, images = column_images(values, columns, read_image)
    messages, reply = (
        (place_images([], images), None) if has_no_prompt else _conversation(values, prompt, read_image, images)
    )
    row_tools(values)  # A bad schema is found now, and not when its task comes up.
    if answer_names in ([], [GROUND_TRUTH]):  # verl's files may mix in tasks that have no answer.
        answers = find(values, GROUND_TRUTH)
        answer = next(iter(answers.values()), reply)
    else:
        answers = pick(values, answer_names, "answer")
        answer = _required(answers, "answer")
    used = {*prompt, *answers, *held, *(pick(values, [id_name], "id") if id_name else ())}
    return Task(task_id, messages, answer, extra=_extra(values, used))


def _conversation(
    values: dict[str, Any], prompt: dict[str, Any], read_image: ImageReader, images: Sequence[str]
) -> tuple[list[Message], Any]:
    """The prompt's messages, and the last reply of a column that holds whole conversations."""
    messages, reply = as_messages(_required(prompt, "prompt"), read_image, images), None
    column = fold(next(iter(prompt)).rpartition(".")[2])
    if column in _CONVERSATIONS:
        messages, reply = split_reply(messages)
    elif messages[-1]["role"] == "assistant":
        raise RowError("the prompt ends with the assistant's message, which is the model's to write. Remove it.")
    return [*earlier_messages(values, messages), *messages] if column in _IN_PARTS else messages, reply


def _extra(values: dict[str, Any], used: set[str]) -> dict[str, Any]:
    extra = {key: value for key, value in values.items() if key not in used and value is not None}
    if isinstance(reward_model := extra.get("reward_model"), dict):
        extra["reward_model"] = {key: item for key, item in reward_model.items() if f"reward_model.{key}" not in used}
        if not extra["reward_model"]:
            del extra["reward_model"]
    return extra
