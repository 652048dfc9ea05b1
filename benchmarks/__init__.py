"""Commands that measure the figures in the docs, on real services and a simulated model."""
