"""longturn beside a bare loop, DBOS and LangGraph, against one model stub."""
