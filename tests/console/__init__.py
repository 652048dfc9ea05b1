"""A package, so that the browser is closed once these tests are over."""
