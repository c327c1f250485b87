"""How reports and keys are refused."""


class ReportError(Exception):
    """A report, a key or a folder cannot be used. The message names the cause."""
