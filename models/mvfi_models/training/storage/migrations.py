"""Reading version-1 checkpoints and the version-1 recipe keys that they and their runs' recipe files use."""

import json
from pathlib import Path
from typing import Any

from mvfi_models.migrations import migrate_architecture, migrate_state_dict, migrate_tensor_name
from mvfi_models.training.factory import to_recipe_name
from mvfi_models.training.recipe import Recipe, Table

# The bundled recipes and architectures of mvfi 0.1.0, whose checkpoints store neither. These files never change.
RELEASED_RECIPES_PATH = Path(__file__).with_name("released_recipes.json")
RELEASED_ARCHITECTURES_PATH = Path(__file__).with_name("released_architectures.json")

# For each table of a recipe, by its version-1 path: version-1 key -> current key.
_RECIPE_KEYS = {
    "optimiser": {
        "decay": "weight_decay",
        "clip": "max_gradient_norm",
        "warmup": "warmup_steps",
        "cooldown": "cooldown_fraction",
    },
    "task": {
        "soften": "log_error_threshold",
        "steps": "iterations",
        "coasting": "max_no_grad_iterations",
        "coarse": "upsample_last_only",
        "matching": "matching_weight",
    },
    "task.losses": {"squared": "rms", "even": "log_scale", "choice": "selection", "placed": "projected_flow"},
    "task.samples": {
        "views": "crops",
        "four_frames": "four_frame_probability",
        "other_instants": "off_center_probability",
        "bent": "deformation_probability",
        "limit": "max_pair_count",
    },
    "task.samples.views": {
        "crop": "crop_size",
        "window": "window_size",
        "finest": "finest_level",
        "rows": "height",
        "columns": "width",
        "batch": "batch_size",
        "speed": "motion_scale",
    },
    "task.samples.augmentation": {
        "least_zoom": "min_log2_scale",
        "most_zoom": "max_log2_scale",
        "asymmetry": "jitter_asymmetry",
    },
}
_SCHEDULE_NAMES = {"cycle": "one_cycle", "halving": "multistep"}
_PROGRESS_KEYS = {
    "step": "step",
    "seconds": "elapsed_seconds",
    "validations": "validation_index",
    "best": "best_score",
    "stale": "stale_validation_count",
    "halvings": "plateau_count",
}


def migrate_recipe_table(table: Table) -> Table:
    """Return a complete or partial recipe `table` with current names. Current and invalid entries are unchanged."""
    return {key: _migrate_recipe_value(key, value) for key, value in table.items()}


def _migrate_recipe_value(path: str, value: object) -> object:
    match value:
        case dict() if path == "architecture":
            return migrate_architecture(value)
        case dict():
            keys = _RECIPE_KEYS.get(path, {})
            return {keys.get(key, key): _migrate_recipe_value(f"{path}.{key}", item) for key, item in value.items()}
        case list() | tuple():
            return type(value)(_migrate_recipe_value(path, item) for item in value)
        case str() if path == "frozen":
            return to_recipe_name(migrate_tensor_name(value))
        case str() if path == "optimiser.schedule":
            return _SCHEDULE_NAMES.get(value, value)
    return value


def migrate_checkpoint(content: dict[str, Any]) -> dict[str, Any]:
    """Return the version-1 checkpoint `content` in format version 2."""
    recipe_table = dict(content["identity"])
    data_counts = recipe_table.pop("data")
    base_tables = content["base_tables"] if "base_tables" in content else _read_json(RELEASED_RECIPES_PATH)
    return {
        "format_version": 2,
        "recipe": migrate_recipe_table(recipe_table),
        "base_tables": {name: migrate_recipe_table(table) for name, table in base_tables.items()},
        "recipe_version": 1,
        "data_counts": data_counts,
        "data_signature": content.get("data_signature"),
        "decoder_version": 1,  # version 1 does not record whether the shots came from a pack
        "network_type": content.get("kind"),
        "architecture": migrate_architecture(content["architecture"]) if "architecture" in content else None,
        "progress": {_PROGRESS_KEYS[key]: value for key, value in content["tally"].items()},
        "network": migrate_state_dict(content["network"]),
        "ema_network": migrate_state_dict(content["average"]),
        "optimizers": [_migrate_optimizer_state(state) for state in content["optimisers"]],
    }


def _migrate_optimizer_state(state: dict[str, Any]) -> dict[str, Any]:
    groups = [
        {"weight_decay" if key == "decay" else key: value for key, value in group.items()}
        for group in state["param_groups"]
    ]
    return state | {"param_groups": groups}


def find_released_architecture(recipe: Recipe) -> tuple[str, Table] | None:
    """Return the network type and architecture table of `recipe` in mvfi 0.1.0, or None if it bundled neither."""
    released = _read_json(RELEASED_ARCHITECTURES_PATH)
    entry = released["presets"].get(recipe.network) if recipe.network else released["weights"].get(recipe.start)
    if entry is None:
        return None
    return entry["kind"], migrate_architecture(entry["architecture"]) | recipe.architecture


def _read_json(path: Path) -> Table:
    return json.loads(path.read_bytes())
