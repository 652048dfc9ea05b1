"""A seeded simulation of the real services, on a virtual clock, with only their edges replaced.

`scripts/simulate` plays as many histories as you like. Start reading at
`history.py`; the promises are checked in `oracle.py`.
"""
