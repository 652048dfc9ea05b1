"""The gateway: the HTTP API, event streams, the console, and jobs published on the bus."""
