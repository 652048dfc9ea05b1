"""The live view that `run`, `watch` and `demo` share."""
