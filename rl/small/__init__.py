"""Plug-ins that let a model under 1B parameters make progress: line edits, moves and a tuner."""
