"""Building the network, the task and the sampler that a recipe describes."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from mvfi_models.config import parse_config
from mvfi_models.errors import MvfiError
from mvfi_models.network import Network
from mvfi_models.registry import build, get_network_type
from mvfi_models.training.flow.sampling import FlowSampler
from mvfi_models.training.flow.task import FlowNetTask, FlowTaskConfig, RaftTask, RaftTaskConfig
from mvfi_models.training.interpolation.growth import grow_network
from mvfi_models.training.interpolation.sampling import InterpolationSampler
from mvfi_models.training.interpolation.task import InterpolationTask, InterpolationTaskConfig
from mvfi_models.training.recipe import Recipe
from mvfi_models.training.task import Sampler, Task, TrainingData
from mvfi_models.weights import load

# In a recipe's `frozen`, the submodule `flow_initializer` is named `seed`.
INITIALIZER_MODULE_NAME = "flow_initializer"
INITIALIZER_RECIPE_NAME = "seed"


class TaskType(NamedTuple):
    """The classes that train one network type. `config_class` validates a recipe's `[task]` table."""

    config_class: type[InterpolationTaskConfig | FlowTaskConfig]
    task_class: Callable[..., Task]
    sampler_class: Callable[..., Sampler]


TASK_TYPES = {
    "mvfi": TaskType(InterpolationTaskConfig, InterpolationTask, InterpolationSampler),
    "raft": TaskType(RaftTaskConfig, RaftTask, FlowSampler),
    "flownet": TaskType(FlowTaskConfig, FlowNetTask, FlowSampler),
}


def build_initial_network(recipe: Recipe) -> Network:
    """Return the network at step 0, on the CPU. Raises `MvfiError` for any error in `recipe`; it reads no data."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        pretrained = load(recipe.start, "cpu") if recipe.start else None
        network = build(recipe.network, **recipe.architecture) if recipe.network else pretrained
    assert network is not None
    if network is pretrained:
        network.requires_grad_()
    parse_config(TASK_TYPES[get_network_type(network.architecture)].config_class, recipe.task, "task.")
    if pretrained and recipe.network:
        grow_network(network, pretrained)
    freeze_modules(network, recipe)
    return network


def to_recipe_name(module_path: str) -> str:
    """Return the name of the submodule `module_path` in a recipe's `frozen`."""
    root, dot, remainder = module_path.partition(".")
    return INITIALIZER_RECIPE_NAME + dot + remainder if root == INITIALIZER_MODULE_NAME else module_path


def freeze_modules(network: Network, recipe: Recipe) -> None:
    """Disable the gradients of the submodules in `recipe.frozen`. Raises `MvfiError` for an invalid list."""
    modules = {to_recipe_name(path): module for path, module in network.named_modules() if path}
    for name in recipe.frozen:
        if name not in modules:
            choices = ", ".join(to_recipe_name(path) for path, _ in network.named_children())
            raise MvfiError(f"frozen names {name!r}, but the submodules are {choices}")
        modules[name].requires_grad_(False)
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise MvfiError(f"frozen ({list(recipe.frozen)}) leaves no parameter to train")


def build_task_and_sampler(network: Network, recipe: Recipe, data: TrainingData) -> tuple[Task, Sampler]:
    """Return the task and the sampler for the type of `network`, which must already be on its device."""
    config_class, task_class, sampler_class = TASK_TYPES[get_network_type(network.architecture)]
    config = parse_config(config_class, recipe.task, "task.")
    return task_class(network, config, data.validation_set), sampler_class(config.samples, data, network.device)
