"""Parsing configuration tables, and the messages for invalid ones."""

from typing import Literal

import pytest

from mvfi_models import MvfiError
from mvfi_models.config import Config, PositiveInt, Probability, parse_config


class Crop(Config):
    size: PositiveInt
    flip: Probability = 0.5


class Sampling(Config):
    crops: tuple[Crop, ...] = ()
    fallback: Crop | None = None
    mode: Literal["linear", "cubic", "nearest"] = "linear"
    shuffle: bool = True


def test_parse_converts_lists_tables_and_integers():
    config = parse_config(Sampling, {"crops": [{"size": 8, "flip": 1}], "fallback": None})
    assert config == Sampling(crops=(Crop(size=8, flip=1.0),))
    assert parse_config(Sampling, config.model_dump()) == config


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({"crop": []}, "unknown key task.crop; did you mean task.crops?"),
        ({"crops": [{"sise": 8}]}, "unknown key task.crops[0].sise; did you mean task.crops[0].size?"),
        ({"fallback": {"size": 8, "xyz": 1}}, "unknown key task.fallback.xyz; the keys are size, flip"),
        ({"fallback": {}}, "the key task.fallback.size is missing"),
        ({"fallback": {"size": "8"}}, "task.fallback.size must be an integer, not '8'"),
        ({"fallback": {"size": True}}, "task.fallback.size must be an integer, not True"),
        ({"fallback": {"size": 8.0}}, "task.fallback.size must be an integer, not 8.0"),
        ({"fallback": {"size": 8, "flip": True}}, "task.fallback.flip must be a number, not True"),
        ({"fallback": {"size": 8, "flip": float("nan")}}, "task.fallback.flip must be a number, not nan"),
        ({"fallback": {"size": 8, "flip": 2}}, "task.fallback.flip must be between 0 and 1, not 2"),
        ({"fallback": [8]}, "task.fallback must be a table, not [8]"),
        ({"crops": 8}, "task.crops must be a list, not 8"),
        ({"mode": "area"}, "task.mode must be one of linear, cubic, nearest, not 'area'"),
        ({"shuffle": 1}, "task.shuffle must be true or false, not 1"),
        (3, "task must be a table, not 3"),
    ],
)
def test_error_names_key_and_value(table, expected):
    with pytest.raises(MvfiError) as raised:
        parse_config(Sampling, table, "task.")
    assert str(raised.value) == expected


def test_replace_fields_validates_changes():
    assert Crop(size=8).replace_fields(flip=0) == Crop(size=8, flip=0)
    with pytest.raises(MvfiError, match="size must be between 1 and"):
        Crop(size=8).replace_fields(size=0)
