"""The tool-executor: runs the tools of its pools. It knows the bus and nothing else."""
