"""Runs an untrusted program in a confined process, and lets the verifier use it as if it were a module.

    the verifier's process                           the program's process
      program.py   <---- calls and plain data ---->    candidate.py, confined by confine.py
                                                           ^
                                                           | forks, watches with monitor.py, and kills
      launcher.py  ------- start and stop -------->    forkserver.py

A "candidate" is the process of one program that is being scored. Each process ends when the one that started it does,
so nothing outlives the command that the user ran.
"""
