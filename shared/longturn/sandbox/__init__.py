"""Tools with which a model runs shell and Python and edits files, confined by bubblewrap."""

from longturn.sandbox.toolkit import Sandbox

__all__ = ["Sandbox"]
