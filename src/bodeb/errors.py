"""The one exception that bodeb raises on purpose."""


class BodebError(Exception):
    """Something the user can put right. The message names the file, the place and the fix."""
