"""The refund demo: its shop, its agent and its simulated model."""
