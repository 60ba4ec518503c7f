"""Train tool-using, multi-turn agents with RL on verl. This is the API for plugin authors."""

from verl_agentic.episode import Array, Call, Episode, Group, Message, Parent, Result, Segment, StopReason, Task, Turn
from verl_agentic.errors import CallError, InfrastructureError, InputError
from verl_agentic.plugin.base import Context, Need, Plugin, Preview, Setup, State
from verl_agentic.plugin.registry import Register, hookimpl, import_file, make_plugin
from verl_agentic.plugin.threads import call_in_thread
from verl_agentic.rollout.environment import Environment, EnvironmentBuilder, Observation
from verl_agentic.rollout.faults import is_infrastructure
from verl_agentic.rollout.guard import Attempt, Guard, History, Verdict
from verl_agentic.rollout.guide import Guide
from verl_agentic.rollout.images import last_images
from verl_agentic.rollout.live import Agent, LiveEpisode
from verl_agentic.rollout.overrides import Overrides
from verl_agentic.rollout.prompts import add_to_message
from verl_agentic.rollout.tool import Tool, ToolSession, ToolSpec, TypedFunction
from verl_agentic.rollout.tool_manager import ToolManager, ToolSpecs
from verl_agentic.rollout.tree import Strategy, Tree
from verl_agentic.rollout.verifier import Score, Signal, Verifier
from verl_agentic.side_models.actor import FrozenActor
from verl_agentic.side_models.host import PromptTooLongError
from verl_agentic.side_models.model import SideModel, run_sync
from verl_agentic.training.advantage import Advantage, discount, standardize
from verl_agentic.training.loss import Aggregation, Loss, LossBatch, clipped_loss, importance_ratio
from verl_agentic.training.searcher import Searcher, Settings, Trials
from verl_agentic.training.selector import Selector
from verl_agentic.training.shaper import Shaper
from verl_agentic.training.trained_model import TrainedModel
from verl_agentic.vision.images import ImageError, as_image, images_in, open_image

__all__ = [
    "Advantage",
    "Agent",
    "Aggregation",
    "Array",
    "Attempt",
    "Call",
    "CallError",
    "Context",
    "Environment",
    "EnvironmentBuilder",
    "Episode",
    "FrozenActor",
    "Group",
    "Guard",
    "Guide",
    "History",
    "ImageError",
    "InfrastructureError",
    "InputError",
    "LiveEpisode",
    "Loss",
    "LossBatch",
    "Message",
    "Need",
    "Observation",
    "Overrides",
    "Parent",
    "Plugin",
    "Preview",
    "PromptTooLongError",
    "Register",
    "Result",
    "Score",
    "Searcher",
    "Segment",
    "Selector",
    "Settings",
    "Setup",
    "Shaper",
    "SideModel",
    "Signal",
    "State",
    "StopReason",
    "Strategy",
    "Task",
    "Tool",
    "ToolManager",
    "ToolSession",
    "ToolSpec",
    "ToolSpecs",
    "TrainedModel",
    "Tree",
    "Trials",
    "Turn",
    "TypedFunction",
    "Verdict",
    "Verifier",
    "add_to_message",
    "as_image",
    "call_in_thread",
    "clipped_loss",
    "discount",
    "hookimpl",
    "images_in",
    "import_file",
    "importance_ratio",
    "is_infrastructure",
    "last_images",
    "make_plugin",
    "open_image",
    "run_sync",
    "standardize",
]
