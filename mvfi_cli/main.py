"""The entry point of the `mvfi` command."""

import atexit
import gc
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from mvfi_cli.commands import bench, flow, interpolate, train
from mvfi_cli.commands.address_space import describe_memory_exhaustion, is_address_space_error
from mvfi_cli.commands.console import EXIT_FAILURE, EXIT_INTERRUPTED, EXIT_USAGE, log_to_console, print_error
from mvfi_cli.commands.help_format import apply_help_format
from mvfi_models.errors import MvfiError, UsageError

# Typer does not export this class, and Click's import path depends on Typer's version.
_ClickUsageError: Any = typer.BadParameter.__base__

app = typer.Typer(pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]})
app.command(name="interpolate", epilog=interpolate.EXAMPLES)(interpolate.run_interpolation)
app.command(name="flow", epilog=flow.EXAMPLES)(flow.run_flow_estimation)
app.command(name="train", epilog=train.EXAMPLES)(train.run_training)
app.add_typer(bench.app, name="bench")
apply_help_format(app)


@atexit.register
def _skip_final_garbage_collection() -> None:
    """Save the third of a second that collecting torch's modules takes at exit."""
    if "triton" not in sys.modules:  # it reports uncollected objects as leaks; torch's optimizers import it
        gc.freeze()


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"mvfi {version('mvfi')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Video frame interpolation that preserves audio, subtitles and metadata."""


def _is_memory_error(error: Exception) -> bool:
    if isinstance(error, MemoryError) or is_address_space_error(error):
        return True
    if "torch" not in sys.modules:  # importing it now could exhaust memory again
        return False
    from mvfi_models.runtime import is_out_of_memory

    return is_out_of_memory(error)


def main(arguments: list[str] | None = None) -> int:
    """Run the command in `arguments` (default: `sys.argv[1:]`) and return its exit status.

    An error that the user can correct is printed as one line, without a traceback.
    """
    # By default OpenMP threads spin for milliseconds between kernels, which is several times slower on a busy machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    warnings.formatwarning = lambda message, *_, **__: f"mvfi: {message}\n"  # omits the source location
    if sys.stderr is None:  # closed by the caller; `print` would send messages to standard output instead
        sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        with log_to_console():
            exit_status = app(arguments or ["--help"], prog_name="mvfi", standalone_mode=False) or 0
    except _ClickUsageError as error:
        print_error(f"{error.format_message()} See --help.")
        return EXIT_USAGE
    except UsageError as error:
        print_error(error)
        return EXIT_USAGE
    except (MvfiError, OSError) as error:
        print_error(error)
        return EXIT_FAILURE
    except (ImportError, MemoryError, RuntimeError, SystemError) as error:
        if not _is_memory_error(error):
            raise
        print_error(describe_memory_exhaustion())
        return EXIT_FAILURE
    if exit_status == EXIT_INTERRUPTED:  # Typer converts KeyboardInterrupt to this status
        print_error("interrupted; run the same command to resume from any saved progress")
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
