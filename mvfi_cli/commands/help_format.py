"""Help pages without Python type names, such as `<bool>`, and without Typer's braces in the usage line."""

from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_type_names(super().get_params(ctx))

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Turn `{INPUT...}...` into the argument's metavar, `INPUT...`."""
        pieces = super().collect_usage_pieces(ctx)
        return [piece[1 : piece.rindex("}")] if piece.startswith("{") else piece for piece in pieces]


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_type_names(super().get_params(ctx))


def _hide_type_names(parameters: list[Any]) -> list[Any]:
    for parameter in parameters:
        if isinstance(parameter, TyperArgument) or parameter.is_flag:
            vars(parameter)["display_type_rich"] = lambda ctx: None  # Typer has no setting for this
    return parameters


def apply_help_format(app: typer.Typer) -> None:
    """Apply the format to `app` and to all commands that are registered under it."""
    app.info.cls = _Group
    for command in app.registered_commands:
        command.cls = _Command
    for group in app.registered_groups:
        if group.typer_instance:
            apply_help_format(group.typer_instance)
