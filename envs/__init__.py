"""Tasks, and the scoring of programs against them.

task.py defines a task, and loading.py reads one from a folder in any of the `formats`. `verify` scores programs, each
of which runs in the `sandbox`. The built-in tasks are in tasks/, and template/ is the start of a new one.
"""
