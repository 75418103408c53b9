"""Recipes: the complete configuration of a training run, apart from its data."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, PrivateAttr, model_validator

from mvfi_models.config import Config, NonNegativeFloat, NonNegativeInt, PositiveInt, Probability, Range, parse_config
from mvfi_models.errors import MvfiError

RECIPE_DIRECTORY = Path(__file__).with_name("recipes")
DecayRate = Annotated[float, Range(0, 0.999999)]
Table = dict[str, Any]  # as tomllib returns it


class Budget(Config):
    """The run ends at the first limit that it reaches. The learning rate schedule is scaled to that limit."""

    minutes: Annotated[float, Range(0.001, 1e7)] | None = None
    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        if not (self.minutes or self.steps or self.epochs):
            raise MvfiError("budget must set minutes, steps or epochs")
        return self


class OptimizerConfig(Config):
    """A recipe's `[optimiser]` table.

    `schedule` is one of:

    - `linear`: constant, then a linear decay to zero over the last `cooldown_fraction` of the budget.
    - `one_cycle`: a linear rise over the first 5% of the budget, then a linear decay to zero.
    - `multistep`: halved at each of `milestones`, which are fractions of the budget.
    - `plateau`: halved after `patience` validations without a better score.
    """

    kind: Literal["muon", "adamw", "adam", "adamax"] = "muon"
    rate: NonNegativeFloat = 1e-3  # the peak learning rate
    betas: tuple[DecayRate, ...] = (0.9, 0.98)
    weight_decay: NonNegativeFloat = 0.0
    max_gradient_norm: NonNegativeFloat = 0.5  # 0 disables clipping
    schedule: Literal["linear", "one_cycle", "multistep", "plateau"] = "linear"
    warmup_steps: NonNegativeInt = 50
    cooldown_fraction: Annotated[float, Range(0.001, 1)] = 0.7
    milestones: tuple[Probability, ...] = ()
    patience: PositiveInt = 5
    average: DecayRate = 0.995  # of the exponential moving average (EMA) of the weights that is validated and exported

    @model_validator(mode="after")
    def _validate_betas(self) -> Self:
        if len(self.betas) != 2:
            raise MvfiError(f"optimiser.betas must be two numbers, not {list(self.betas)}")
        return self


class RecipeSource(NamedTuple):
    """An unvalidated recipe. The user's keys are kept separate, so that a run survives a change to its base."""

    base_name: str | None  # of a bundled recipe
    base_table: Table
    overrides: Table  # from the user's file and the caller


class Recipe(Config):
    """A validated recipe. `architecture` and `task` are validated later, once the network type is determined."""

    budget: Budget
    network: str | None = None  # a preset; None keeps the architecture of `start`
    architecture: Table = Field(default_factory=dict)  # overrides of the preset
    start: str | None = None  # initial weights, a bundled model or a file; a smaller network is grown
    frozen: tuple[str, ...] = ()  # submodules that are not trained
    seed: NonNegativeInt = 0
    validations: NonNegativeInt = 10  # per run; 0 for one per epoch
    clip_runs: PositiveInt = 3  # the number of excerpts to decode from each clip
    optimiser: OptimizerConfig = OptimizerConfig()
    task: Table = Field(default_factory=dict)  # sampling and losses
    _source: RecipeSource | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _validate_network(self) -> Self:
        if not self.network and (self.architecture or not self.start):
            raise MvfiError("the key network is missing; it is optional only with start and without architecture")
        return self

    @property
    def source(self) -> RecipeSource:
        """The tables from which `build_recipe` produces this recipe."""
        return self._source or RecipeSource(None, {}, self.model_dump())


def build_recipe(source: RecipeSource) -> Recipe:
    """Apply the overrides of `source` to its base. Raises `MvfiError` for an invalid key or value."""
    recipe = parse_config(Recipe, _merge_tables(source.base_table, source.overrides))
    recipe._source = source
    return recipe


def read_recipe_source(name: str | Path, **overrides: object) -> RecipeSource:
    """Read the bundled recipe or TOML file `name`, and add `overrides`. A file's `base` names a bundled recipe."""
    base_name, table = (str(name), {}) if name in list_bundled_recipes() else _read_table(name)
    return RecipeSource(base_name, _read_bundled_table(base_name), _merge_tables(table, overrides))


def read_recipe(name: str | Path, **overrides: object) -> Recipe:
    """Read and validate the bundled recipe or TOML file `name`, with `overrides` applied. Raises `MvfiError`."""
    return build_recipe(read_recipe_source(name, **overrides))


def list_bundled_recipes() -> list[str]:
    """Return the names of the bundled recipes, sorted."""
    return sorted(path.stem for path in RECIPE_DIRECTORY.glob("*.toml"))


def _merge_tables(base: Table, overrides: Table) -> Table:
    """Merge recursively. `budget` is replaced as a unit, because its keys are alternatives."""
    merged = base | overrides
    for key in base.keys() & overrides.keys():
        if key != "budget" and isinstance(base[key], dict) and isinstance(overrides[key], dict):
            merged[key] = _merge_tables(base[key], overrides[key])
    return merged


def _read_table(name: str | Path) -> tuple[str | None, Table]:
    """Return the value of the file's `base` key, and its other keys."""
    bundled_names = list_bundled_recipes()
    path = RECIPE_DIRECTORY / f"{name}.toml" if name in bundled_names else Path(name)
    if not path.is_file():
        raise MvfiError(f"the recipe {name} is neither a file nor one of: {', '.join(bundled_names)}")
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise MvfiError(f"{path} is not TOML in UTF-8: {error}") from error
    base_name = table.pop("base", None)
    if base_name is not None and base_name not in bundled_names:
        raise MvfiError(f"base must be one of {', '.join(bundled_names)}, not {base_name!r}")
    return base_name, table


def _read_bundled_table(name: str | None) -> Table:
    if name is None:
        return {}
    base_name, table = _read_table(name)
    return _merge_tables(_read_bundled_table(base_name), table)
