"""Joins the pure core to the store and the bus. Gateway and runner change jobs only through it."""
