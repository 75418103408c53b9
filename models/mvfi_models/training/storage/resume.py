"""Resolving a run's recipe and network. A checkpoint takes precedence over bundled recipes, presets and weights."""

from pathlib import Path
from typing import NamedTuple

import torch

from mvfi_models.config import Config, parse_config
from mvfi_models.errors import MvfiError
from mvfi_models.network import Network
from mvfi_models.registry import NETWORK_TYPES, create_network
from mvfi_models.training.factory import build_initial_network, freeze_modules
from mvfi_models.training.recipe import Recipe, RecipeSource, build_recipe
from mvfi_models.training.storage.checkpoint import Checkpoint, get_fixed_settings, read_checkpoint
from mvfi_models.training.storage.migrations import find_released_architecture, migrate_recipe_table
from mvfi_models.training.storage.run_directory import (
    BEST_WEIGHTS_NAME,
    CHECKPOINT_NAME,
    LAST_WEIGHTS_NAME,
    check_no_orphaned_weights,
    create_mismatch_error,
)
from mvfi_models.weights import load


class PreparedRun(NamedTuple):
    """The result of `prepare_run`."""

    recipe: Recipe
    network: Network
    checkpoint: Checkpoint | None  # None for a new run


def prepare_run(source: RecipeSource, directory: Path, network: Network | None = None) -> PreparedRun:
    """Return the recipe and network to train in `directory`. `network` replaces the initial network of a new run.

    Raises `MvfiError` if `source` is invalid, or if `directory` holds a corrupt run or one with another recipe.
    """
    if not (directory / CHECKPOINT_NAME).exists():
        recipe = build_recipe(source)
        check_no_orphaned_weights(directory)
        return PreparedRun(recipe, network or build_initial_network(recipe), None)
    checkpoint = read_checkpoint(directory / CHECKPOINT_NAME)
    recipe = _resolve_recipe(source, checkpoint, directory)
    architecture = _find_architecture(recipe, checkpoint, directory)
    if network is None or network.architecture != architecture:
        with torch.random.fork_rng(devices=[]):
            network = create_network(architecture)
        freeze_modules(network, recipe)
    return PreparedRun(recipe, network, checkpoint)


def _resolve_recipe(source: RecipeSource, checkpoint: Checkpoint, directory: Path) -> Recipe:
    """Apply the user's keys to the base recipe as it was at step 0, and compare the result with `checkpoint`."""
    if source.base_name in checkpoint["base_tables"]:
        source = source._replace(base_table=checkpoint["base_tables"][source.base_name])
    if checkpoint["recipe_version"] == 1:
        source = source._replace(overrides=migrate_recipe_table(source.overrides))
    recipe = build_recipe(source)
    # Parsing supplies the defaults of the fields that were added since the checkpoint was written.
    expected = get_fixed_settings(parse_config(Recipe, checkpoint["recipe"] | {"budget": recipe.budget.model_dump()}))
    changed_keys = [key for key, value in get_fixed_settings(recipe).items() if expected[key] != value]
    if changed_keys:
        raise create_mismatch_error(directory, ", ".join(changed_keys))
    return recipe


def _find_architecture(recipe: Recipe, checkpoint: Checkpoint, directory: Path) -> Config:
    network_type = checkpoint["network_type"]
    if network_type is not None:
        if network_type not in NETWORK_TYPES:
            raise MvfiError(f"{directory / CHECKPOINT_NAME} holds a network of type {network_type!r}; update mvfi")
        return parse_config(NETWORK_TYPES[network_type].architecture_class, checkpoint["architecture"])
    # mvfi 0.1.0 stored the architecture only in the weights that it exported.
    for name in LAST_WEIGHTS_NAME, BEST_WEIGHTS_NAME:
        try:
            return load(directory / name, "cpu").architecture
        except MvfiError:
            continue
    released = find_released_architecture(recipe)
    if released is None:
        return build_initial_network(recipe).architecture
    network_type, table = released
    return parse_config(NETWORK_TYPES[network_type].architecture_class, table)
