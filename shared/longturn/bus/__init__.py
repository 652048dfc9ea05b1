"""NATS, which moves work. Nothing on it is the only copy of anything that was acknowledged."""
