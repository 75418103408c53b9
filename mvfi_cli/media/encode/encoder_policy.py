"""Constraints on encoder selection that do not come from the user's options."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EncoderPolicy:
    """Which encoders and settings the planner may select."""

    allow_hardware: bool = True
    """If False, a hardware encoder is selected only when `--codec` names it."""
    legacy: bool = False
    """Select the encoder and settings of mvfi 0.1.0, whose unfinished jobs are identified by a hash of them."""


DEFAULT_POLICY = EncoderPolicy()
