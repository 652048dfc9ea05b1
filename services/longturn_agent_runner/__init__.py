"""The agent-runner: model turns, the results of calls, and every timer."""
