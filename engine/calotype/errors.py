"""The errors that Calotype raises on purpose. Their text is written for the user."""


class CalotypeError(Exception):
    """Something went wrong that one plain message explains."""


class InputError(CalotypeError):
    """A file or option cannot be used. The message names it, the cause and what to do."""


class DeviceError(CalotypeError):
    """The GPU failed, or computed something unusable."""


class Cancelled(CalotypeError):
    """The job was stopped on request."""
