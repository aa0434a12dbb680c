"""Tasks whose program is some files of a repository, and whose score comes from its own commands.

    checkout.py     which of the user's files are copied, and which of those may be edited
    workspace.py    the private copy, which is switched between the original and a candidate
    toolchains.py   the compilers and interpreters that the sandbox has to let through

verify/repository.py puts them together to build, test and time a candidate.
"""
