"""Runs handlers as tasks, and carries out each protocol operation. Nothing here knows HTTP."""
