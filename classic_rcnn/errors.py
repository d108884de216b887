"""The one exception for mistakes that a user can mend."""


class RcnnError(ValueError):
    """Bad input or settings. The message names the file or key and the cause.

    The command line prints it with no traceback.
    """


def message_of(error: Exception) -> str:
    """For a failure that is reported beside other results. One that is no user's mistake keeps its type's name."""
    return str(error) if isinstance(error, RcnnError | OSError) else f"{type(error).__name__}: {error}"
