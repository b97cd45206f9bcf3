"""The exception for invalid input."""


class InputError(ValueError):
    """An argument, file or setting is invalid. Any other ValueError is a fault in the code."""
