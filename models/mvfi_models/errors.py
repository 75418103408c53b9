"""The exceptions for expected failures."""


class MvfiError(Exception):
    """A failure that the user can correct. The message is one line and names the cause."""


class UsageError(MvfiError):
    """An invalid option value or combination of options. The command exits with status 2."""
