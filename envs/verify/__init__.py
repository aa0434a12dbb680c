"""Scores programs.

Callers use `pool.VerifierPool`. Each of its workers is a process (worker.py) that holds the task's verifier
(verifier.py), which in turn runs each program in the sandbox. cluster.py puts the workers on a Ray cluster, and
checks.py looks for faults in a task.
"""
