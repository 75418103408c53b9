"""The declaration of command-line options."""

from typing import Any

import typer


def declare_option(panel: str, help_text: str, *flags: str, **typer_arguments: Any) -> Any:
    """Return a `typer.Option` in the help panel `panel`. Typer omits the default, so `help_text` must state it."""
    return typer.Option(*flags, help=help_text, rich_help_panel=panel, show_default=False, **typer_arguments)
