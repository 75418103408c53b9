"""A model outside mvfi, named as `module:callable` or `file.py:callable`."""

import inspect
import os
import pkgutil
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mvfi_cli.bench.pixel_model import PixelModel
from mvfi_models.errors import MvfiError
from mvfi_models.interpolation.motion import PreparedFrame
from mvfi_models.network import validate_value_range
from mvfi_models.ops import to_nchw, to_nhwc
from mvfi_models.weights import Purpose

_REFERENCE_PATTERN = re.compile(r"(.+\.py|[\w.]+):([\w.]+)")
TIMESTEP = 0.5


def is_callable_reference(name: str) -> bool:
    """Return whether the `--model` value `name` denotes a callable, and not a weights file."""
    return bool(_REFERENCE_PATTERN.fullmatch(name)) and not os.path.lexists(name)


def _import_callable(reference: str) -> object:
    """Import `reference`. As with `python -m` and `python FILE`, the directory of its module is searched first."""
    module_name, _, attribute = reference.rpartition(":")
    directory = Path.cwd()
    if module_name.endswith(".py"):
        path = Path(module_name).resolve(strict=True)
        directory = path.parent
        module_name = path.stem
    sys.path.insert(0, str(directory))
    return pkgutil.resolve_name(f"{module_name}:{attribute}")


def _count_required_arguments(function: Callable[..., object]) -> int:
    try:
        signature = inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    except ValueError:  # a built-in function
        return 0
    return sum(
        parameter.default is parameter.empty and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        for parameter in signature.parameters.values()
    )


class ExternalModel:
    """Calls `reference` with two float tensors (1, 3, H, W) in [0, 1] on `device`. Any failure raises `MvfiError`.

    A class is instantiated without arguments. A callable that requires a third argument also receives the timestep.
    """

    def __init__(self, reference: str, device: torch.device, purpose: Purpose) -> None:
        self.name = reference
        self.device = device
        with self._run_foreign_code("cannot load"):
            function = _import_callable(reference)
            if inspect.isclass(function):
                function = function()
            if isinstance(function, torch.nn.Module):
                function = function.to(device).eval()
        if not callable(function):
            raise MvfiError(f"the model {reference} must be callable, not {type(function).__name__}")
        self._function = function
        needs_timestep = purpose == "interpolation" and _count_required_arguments(function) > 2
        self._extra_arguments = (TIMESTEP,) if needs_timestep else ()

    @contextmanager
    def _run_foreign_code(self, failure_description: str) -> Iterator[None]:
        """Keep standard output for the results, and reduce an exception to one line with its location."""
        try:
            with redirect_stdout(sys.stderr):
                yield
        except (Exception, SystemExit) as error:
            location = traceback.extract_tb(error.__traceback__)[-1]
            raise MvfiError(
                f"{failure_description} the model {self.name}: {type(error).__name__}: {error} "
                f"({location.filename}, line {location.lineno})"
            ) from error

    @torch.no_grad()
    def _run_model(self, first: Tensor, second: Tensor, channel_count: int) -> Tensor:
        inputs = [image.to(self.device, memory_format=torch.contiguous_format, copy=True) for image in (first, second)]
        with self._run_foreign_code("cannot run"):
            output = self._function(*inputs, *self._extra_arguments)
        expected_shape = (1, channel_count, *first.shape[2:])
        if not isinstance(output, Tensor) or output.shape not in (expected_shape, expected_shape[1:]):
            actual = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise MvfiError(f"the model {self.name} must return a tensor of the shape {expected_shape}, not {actual}")
        if not output.isfinite().all():
            raise MvfiError(f"the model {self.name} returned values that are not finite")
        return output.to(first.device, torch.float32).reshape(expected_shape)

    def interpolate(
        self, first: Tensor, second: Tensor, *, before: Tensor | None = None, after: Tensor | None = None
    ) -> Tensor:
        """Return the frame midway between `first` and `second`. `before` and `after` are ignored."""
        predicted = self._run_model(first, second, channel_count=3)
        # Unclamped networks overshoot at a few pixels, whereas another range affects many.
        samples = predicted.flatten()[:: max(1, predicted.numel() // 100_000)].cpu().numpy()
        try:
            validate_value_range(f"the output of the model {self.name}", *np.percentile(samples, [1, 99]))
        except ValueError as error:
            raise MvfiError(str(error)) from None
        return predicted.clamp(0, 1)

    def estimate_arrays(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the flow (H, W, 2) between two uint8 RGB arrays (H, W, 3)."""
        first_image, second_image = (to_nchw(torch.tensor(image)[None]) / 255 for image in (first, second))
        return to_nhwc(self._run_model(first_image, second_image, channel_count=2))[0].contiguous().numpy()


class PipelineAdapter(PixelModel):
    """Presents an `ExternalModel` as the `Model` of an interpolation job that doubles the frame rate."""

    def __init__(self, model: ExternalModel) -> None:
        super().__init__(model.name, model.device)
        self._model = model

    def render_frame(self, first: PreparedFrame, second: PreparedFrame, *args: object, **kwargs: object) -> Tensor:
        first_images, second_images = (to_nchw(frame.pixels[..., :3].clamp(0, 1)) for frame in (first, second))
        pairs = zip(first_images.split(1), second_images.split(1), strict=True)
        return F.pad(to_nhwc(torch.cat([self._model.interpolate(*pair) for pair in pairs])), (0, 1), value=1)
