"""What commands show to people, above all the live view of `run`, `watch` and `demo`."""
