"""Every rule of a job, as pure functions of frozen values.

A job is a log of `events`. Its `state` is a fold of them, and so is the `conversation` that the
model is sent. `decide` takes a state and one of the `inputs`, and returns the events to append and
the `work` that is owed afterwards. Time and ids arrive as arguments; nothing here does IO.
"""
