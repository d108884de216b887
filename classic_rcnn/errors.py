"""The one exception for mistakes that a user can mend."""


class RcnnError(ValueError):
    """Bad input or settings. The message names the file or key and the cause.

    The command line prints it with no traceback.
    """
