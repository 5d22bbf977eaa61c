"""The error that means "bad input": the command line prints its message and exits with 2."""


class InputError(Exception):
    """Something that the user gave cannot be used. The message says what, where and how to go on."""
