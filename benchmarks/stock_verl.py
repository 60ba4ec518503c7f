"""A recipe as a config for verl's own trainer on our CPU backend, for the start-up benchmark and the tests."""

from collections.abc import Sequence
from pathlib import Path

from omegaconf import DictConfig, open_dict

from verl_agentic import Task
from verl_agentic.data import write_tasks


def make_stock(config: DictConfig, tasks: Sequence[Task], folder: Path) -> None:
    """Takes our keys out of the config, and has it train on these tasks with one worker of each kind."""
    file = folder / "tasks.parquet"
    write_tasks(file, tasks)
    with open_dict(config):
        del config["agentic"]
    config.data.train_files = config.data.val_files = str(file)
    config.data.filter_overlong_prompts = False
    config.data.dataloader_num_workers = 0
    config.reward.num_workers = config.transfer_queue.backend.SimpleStorage.num_data_storage_units = 1
    config.ray_kwargs.ray_init.num_cpus = 16
