"""The dataset class through which verl's SFT trainer reads the files of `verl-agentic export-sft`."""

from typing import Any

import torch
from verl.utils.dataset.multiturn_sft_dataset import MultiTurnSFTDataset

from verl_agentic.errors import InputError
from verl_agentic.runs.files import SFT_VERSION, check_version


class EpisodeDataset(MultiTurnSFTDataset):
    """Serves the stored tokens and masks. verl's own class trains whole messages, tool results inside them included."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        files = ", ".join(self.parquet_files)
        if "version" in self.dataframe.columns:
            check_version({"version": self.dataframe["version"].max()}, SFT_VERSION, files)
        if not {"version", "input_ids", "loss_mask", "text"} <= set(self.dataframe.columns):
            raise InputError(f"{files}: not written by `verl-agentic export-sft`")
        if self.pad_mode != "no_padding":
            raise InputError("data.pad_mode: exported episodes need no_padding")
        longest = max(map(len, self.dataframe["input_ids"]), default=0)
        if longest > self.max_length and self.truncation != "right":
            raise InputError(f"data.max_length is {self.max_length}, but the longest row has {longest} tokens")

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        row = self.dataframe.iloc[index]
        if self.tokenizer.backend_tokenizer.decode(list(row["input_ids"]), skip_special_tokens=False) != row["text"]:
            raise InputError("the episodes were exported for a model with another tokenizer")
        ids, mask = (torch.tensor(row[name][: self.max_length]) for name in ("input_ids", "loss_mask"))
        return {"input_ids": ids, "position_ids": torch.arange(len(ids)), "loss_mask": mask}
