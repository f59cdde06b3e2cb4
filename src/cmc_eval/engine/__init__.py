"""The engine, its entry points and suites."""
