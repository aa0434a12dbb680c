"""Prompts: what the model is told about the task and the parent."""
