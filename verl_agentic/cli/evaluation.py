"""The commands `eval`, `export-model` and `export-sft`."""

import asyncio
import json
import sys
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from pathlib import Path
from typing import Annotated, Literal

from verl_agentic.cli import AllowChangedFiles, AsJson, Overrides, RecipeName, argument, option
from verl_agentic.cli.output import print_data, stdout_to_stderr
from verl_agentic.errors import InputError
from verl_agentic.redaction import printable

SAMPLING = "actor_rollout_ref.rollout.val_kwargs"


def evaluate(
    name: RecipeName,
    overrides: Overrides = [],
    samples: Annotated[int | None, option("K", f"Episodes for each task. Short for {SAMPLING}.n.")] = None,
    temperature: Annotated[float | None, option("T", f"Short for {SAMPLING}.temperature.")] = None,
    split: Annotated[Literal["val", "train"], option(None, "The held-out tasks (default), or the others.")] = "val",
    by: Annotated[str | None, option("COLUMN", "Also report each value of this task column; a.b is inside a.")] = None,
    as_json: AsJson = False,
    out: Annotated[Path | None, option("FILE", "Write the episodes, as JSON Lines.")] = None,
    base: Annotated[bool, option(None, "Use the recipe's model, even if the run has a checkpoint.", "--base")] = False,
    checkpoint: Annotated[Path | None, option("DIR", "A global_step_N or a Hugging Face folder.")] = None,
    endpoint: Annotated[str | None, option("URL", "An OpenAI-compatible server.")] = None,
    model: Annotated[str | None, option("NAME", "The server's model, if it has several.")] = None,
    api_key_env: Annotated[str | None, option("NAME", "The variable with the server's key; else none is sent.")] = None,
    api: Annotated[Literal["tokens", "chat"] | None, option(None, "By default tokens, if tokenizers match.")] = None,
) -> None:
    """Measure a model's accuracy, pass@k, pass^k and cost.

    By default the model is the run's latest checkpoint, or else the recipe's model. It gets any prompts that the run's
    searcher found.
    """
    from verl_agentic.evaluation.report import as_record, check_column, describe, summarize
    from verl_agentic.evaluation.rollouts import latest_checkpoint, local_policy, roll_out, served_policy
    from verl_agentic.recipe.inputs import recipe_inputs
    from verl_agentic.recipe.load import load_recipe
    from verl_agentic.recipe.phases import recipe_of_checkpoint
    from verl_agentic.recipe.recipe import load_chat
    from verl_agentic.runs.episodes import write_groups
    from verl_agentic.training.fault_monitor import FaultMonitor
    from verl_agentic.training.search import describe_overrides

    if sum(map(bool, (base, checkpoint, endpoint))) > 1:
        raise InputError("give only one of --base, --checkpoint and --endpoint")
    if (model or api or api_key_env) and not endpoint:
        hint = "A local model is actor_rollout_ref.model.path=..."
        raise InputError(f"--model, --api and --api-key-env need --endpoint. {hint}")
    short = {"n": samples, "temperature": temperature}
    overrides = [*overrides, *(f"{SAMPLING}.{key}={value}" for key, value in short.items() if value is not None)]
    with stdout_to_stderr():
        whole = load_recipe(name, overrides)
        checkpoint = None if base or endpoint else checkpoint or latest_checkpoint(whole)
        recipe = recipe_of_checkpoint(whole, checkpoint)
        sampling = recipe.config.actor_rollout_ref.rollout.val_kwargs
        if sampling.n > 1 and sampling.temperature == 0:
            _warn(f"warning: {sampling.n} samples at temperature 0 are alike. Add --temperature 1")
        if not (tasks := list(recipe.train_tasks if split == "train" else recipe.val_tasks)):
            raise InputError("the recipe has no held-out tasks. Set data.val_files, or add --split train")
        if by:
            check_column(tasks, by)
        if out:
            _check_episode_file(out, [*recipe_inputs(whole), *filter(None, [checkpoint])])
        chat = load_chat(recipe.config)
        if endpoint:
            source: AbstractAsyncContextManager = served_policy(recipe, chat, endpoint, model, api_key_env, api)
        else:
            source = nullcontext(local_policy(recipe, checkpoint))
        policy, groups = asyncio.run(roll_out(recipe, chat, source, tasks))
    if out:
        write_groups(out, groups, policy.context.step)
    summaries = list(summarize(groups, recipe.prices, by))
    if as_json:
        found = {"overrides": policy.overrides} if policy.overrides else {}
        print_data(json.dumps(as_record(summaries, policy.description, split, by) | found))
    else:
        shown = f", with what the search found:{describe_overrides(policy.overrides)}" if policy.overrides else ""
        print(printable(describe(summaries, policy.description + shown, by)))
    FaultMonitor(recipe.max_failure_rate, _warn).observe(groups)


def export_model(
    name: RecipeName,
    out: Annotated[Path, option("DIR", "A new or empty folder.")],
    overrides: Overrides = [],
    checkpoint: Annotated[Path | None, option("DIR", "A global_step_N. By default the run's latest.")] = None,
    dtype: Annotated[Literal["float32", "bfloat16", "float16"] | None, option(None, "By default as saved.")] = None,
    allow_changed_files: AllowChangedFiles = False,
) -> None:
    """Write a checkpoint as a Hugging Face folder.

    A LoRA adapter is merged in. Each trained model of agentic.models becomes the folder models/NAME in it.
    """
    from verl_agentic.evaluation.rollouts import latest_checkpoint
    from verl_agentic.recipe.load import load_recipe
    from verl_agentic.recipe.phases import recipe_of_checkpoint
    from verl_agentic.recipe.resume import refuse_contradictions
    from verl_agentic.recipe.translate import model_configs

    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"--out: {out} exists, and is not an empty folder")
    recipe = load_recipe(name, overrides)
    if not (checkpoint := checkpoint or latest_checkpoint(recipe)):
        raise InputError(f"the run in {recipe.run_dir} has no checkpoint. Name one with --checkpoint")
    if not checkpoint.is_dir():
        raise InputError(f"--checkpoint: no such folder: {checkpoint}")
    refuse_contradictions(recipe, overrides, checkpoint, allow_changed_files)
    recipe = recipe_of_checkpoint(recipe, checkpoint)
    from verl_agentic.adapter.checkpoint import export_model as write_model

    further = {each: config.actor_rollout_ref.model for each, config in model_configs(recipe).items()}
    write_model(recipe.config.actor_rollout_ref.model, checkpoint, out, dtype, further)
    print(f"Wrote {checkpoint} to {out}.")


def export_sft(
    name: RecipeName,
    overrides: Annotated[list[str], argument("EPISODES", "Files of `eval --out` or run folders, and any key=value.")],
    out: Annotated[Path, option("FILE.parquet", "The file to write.")],
    min_reward: Annotated[float | None, option("X", "The least reward to keep. By default correct episodes.")] = None,
    diverse: Annotated[int | None, option("N", "Keep only so many, chosen for their variety.")] = None,
    embedder: Annotated[str | None, option("MODEL", "Embeds them for --diverse. By default all-MiniLM-L6-v2.")] = None,
) -> None:
    """Write good episodes for verl's SFT trainer.

    They are in the tokens and masks of the recipe's model. Of a run folder, the training episodes are read.
    """
    from verl_agentic.evaluation.diversity import EMBEDDER
    from verl_agentic.evaluation.sft_export import SftExporter, read_episodes
    from verl_agentic.recipe.inputs import recipe_inputs, refuse_overwriting
    from verl_agentic.recipe.load import load_recipe
    from verl_agentic.recipe.merge import is_override
    from verl_agentic.recipe.recipe import load_chat
    from verl_agentic.side_models.model import SideModel

    if (diverse is None and embedder) or (diverse is not None and diverse < 1):
        raise InputError("--diverse: name how many episodes to keep, at least 1")
    if out.suffix != ".parquet":
        raise InputError(f"--out: verl's SFT trainer reads .parquet files, not {out}")
    if not (paths := [Path(text) for text in overrides if not is_override(text)]):
        raise InputError("name the episodes after the recipe: files that `eval --out` wrote, or run folders")
    recipe = load_recipe(name, [text for text in overrides if is_override(text)])
    refuse_overwriting(out, [*recipe_inputs(recipe), *filter(Path.is_file, paths)])
    groups = [group for path in paths for group in read_episodes(path)]
    exporter = SftExporter(load_chat(recipe.config), recipe.environments, min_reward)
    asyncio.run(exporter.add(groups))
    if diverse:
        asyncio.run(exporter.keep_diverse(diverse, SideModel(path=embedder or EMBEDDER)))
    left_out = ", ".join(f"{count} {flaw}" for flaw, count in exporter.left_out.most_common()) or "none"
    if not exporter.rows:
        raise InputError(f"no episode is left to export. Left out: {left_out}")
    exporter.write(out)
    print(f"Wrote {exporter.episodes} episodes as {len(exporter.rows)} rows to {out}. Left out: {left_out}.")
    if leaked := {task.id for task in recipe.val_tasks} & {row["task_id"] for row in exporter.rows}:
        _warn(f"warning: {len(leaked)} of their tasks are held out. `eval --split train` plays the training tasks.")
    print(f"Train on them with:\n\n{exporter.training_command(recipe, out)}")


def _check_episode_file(path: Path, inputs: list[Path]) -> None:
    """Refuses a bad `--out` before the rollouts, which may take hours."""
    from verl_agentic.recipe.inputs import refuse_overwriting
    from verl_agentic.runs.episodes import read_groups

    refuse_overwriting(path, inputs)
    existed = path.exists()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("a").close()
    except OSError as error:
        raise InputError(f"--out: {path} cannot be written: {error.strerror}") from None
    if not existed:
        return path.unlink()
    with suppress(InputError):  # Users' code may read files that no recipe names, so only episodes are replaced.
        if path.is_file() and (not path.stat().st_size or next(read_groups(path), None)):
            return
    raise InputError(f"--out: {path} exists and is not an episode file. Remove it, or choose another name")


def _warn(text: str) -> None:
    print(printable(text), file=sys.stderr)
