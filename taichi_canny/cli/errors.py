"""The two ways in which a run can go wrong, and how a cause is put into words."""


class RunError(Exception):
    """The whole run cannot go on."""


class FileError(Exception):
    """One file cannot be converted; the others can. The message leaves out the file's name."""


def cause_of(error: BaseException) -> str:
    """An error's message, without the number and path that `OSError` and PyAV add to it."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
