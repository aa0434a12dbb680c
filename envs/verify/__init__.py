"""Scoring programs: a task's verifier, the processes that hold it, and the checks of a task."""
