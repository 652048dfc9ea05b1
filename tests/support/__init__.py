"""Servers, faults and waiting, shared by the tests."""
