"""Runs an untrusted program as if it were a module.

    verifier: program.py  <-- calls and plain data -->  candidate.py, confined by confine.py
                  |                                          ^ forks, watches, kills
                  +------------- start, stop ----------> warden.py

Each process ends when the one before it does, so nothing outlives the trainer.
"""
