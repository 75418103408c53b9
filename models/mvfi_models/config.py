"""Validated configuration from the tables of a recipe or a weights file. Errors name the key and its value."""

import difflib
from dataclasses import dataclass
from typing import Annotated, Self, cast, get_args

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, ValidationError, field_validator
from pydantic_core import CoreSchema, ErrorDetails, PydanticCustomError, core_schema

from mvfi_models.errors import MvfiError

# What a value must be, by Pydantic's error type.
_EXPECTED_TYPES = {
    "bool_type": "true or false",
    "dict_type": "a table",
    "finite_number": "a number",
    "float_type": "a number",
    "int_type": "an integer",
    "model_type": "a table",
    "string_type": "a string",
    "tuple_type": "a list",
}


@dataclass(frozen=True)
class Range:
    """Inclusive bounds for an `Annotated` number. Unlike Pydantic's `ge` and `le`, its error names both."""

    minimum: float
    maximum: float

    def __get_pydantic_core_schema__(self, source_type: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self._validate_number, handler(source_type))

    def _validate_number(self, value: float) -> float:
        if not self.minimum <= value <= self.maximum:
            expected = f"between {self.minimum:g} and {self.maximum:g}"
            raise PydanticCustomError("range", "Input should be {expected}", {"expected": expected})
        return value


PositiveInt = Annotated[int, Range(1, 10**9)]
NonNegativeInt = Annotated[int, Range(0, 10**9)]
NonNegativeFloat = Annotated[float, Range(0, 1e9)]
Probability = Annotated[float, Range(0, 1)]


class Config(BaseModel):
    """An immutable table. Unknown keys are errors, and the only conversions are int to float and list to tuple.

    A validator of a subclass reports an error by raising `MvfiError`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _convert_list(cls, value: object) -> object:
        return tuple(value) if isinstance(value, list) else value

    def replace_fields(self, **changes: object) -> Self:
        """Return a validated copy with the fields in `changes` replaced. Raises `MvfiError`."""
        return parse_config(type(self), dict(self) | changes)


def parse_config[ConfigType: Config](config_type: type[ConfigType], table: object, prefix: str = "") -> ConfigType:
    """Return `table` as a `config_type`, or raise a one-line `MvfiError` about its first invalid key.

    `prefix` is the key of `table` itself with a trailing dot, such as "task.", for the message.
    """
    try:
        return config_type.model_validate(table)
    except ValidationError as error:
        # A misspelled key also causes a missing one, and is the more useful error of the two.
        details = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
        raise MvfiError(_format_error(config_type, details, prefix)) from None


def _format_error(config_type: type[Config], details: ErrorDetails, prefix: str) -> str:
    location = details["loc"]
    key = _format_key(prefix, location)
    if details["type"] == "missing":
        return f"the key {key} is missing"
    if details["type"] == "extra_forbidden":
        valid_keys = _list_valid_keys(config_type, location[:-1])
        matches = difflib.get_close_matches(str(location[-1]), valid_keys, 1)
        if matches:
            return f"unknown key {key}; did you mean {_format_key(prefix, (*location[:-1], matches[0]))}?"
        return f"unknown key {key}; the keys are {', '.join(valid_keys)}"
    if details["type"] == "literal_error":
        expected = "one of " + details["ctx"]["expected"].replace("'", "").replace(" or ", ", ")
    else:
        expected = _EXPECTED_TYPES.get(details["type"], details["msg"].removeprefix("Input should be "))
    value = details["input"]
    return f"{key} must be {expected}, not {list(value) if isinstance(value, tuple) else value!r}"


def _format_key(prefix: str, location: tuple[int | str, ...]) -> str:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    return (prefix.removesuffix(".") + path).removeprefix(".") or "the top level"


def _list_valid_keys(config_type: type[Config], location: tuple[int | str, ...]) -> list[str]:
    """Return the field names of the table at `location` within a `config_type`."""
    for part in location:
        if isinstance(part, str):
            annotation = config_type.model_fields[part].annotation
            # The table is the field itself, or the first argument of `tuple[X, ...]` or `X | None`.
            while get_args(annotation):
                annotation = get_args(annotation)[0]
            config_type = cast(type[Config], annotation)
    return list(config_type.model_fields)
