"""The form in which a parameter holds a path."""


class PathText(str):
    """A path, as text that any record and any version of Python can hold."""
