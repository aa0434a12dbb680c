"""Linux confinement: Landlock decides which files a candidate can use, and seccomp which system calls it can make.

Where the kernel has no Landlock, a user namespace takes its place.
"""

import ctypes
import errno
import os
import resource
import socket
import termios
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import landlockpy
import psutil
import seccompy
from landlockpy import AccessFS, Scope
from seccompy import ArgCmp, CmpOp

from upslope.envs.sandbox import namespaces
from upslope.envs.sandbox.access import Access, access_for
from upslope.envs.sandbox.protocol import Policy
from upslope.envs.sandbox.supervising import CHANGING_MODES

READ = AccessFS.READ_FILE | AccessFS.EXECUTE
WRITE = (
    AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.REFER
    | AccessFS.MAKE_REG | AccessFS.MAKE_DIR | AccessFS.REMOVE_FILE | AccessFS.REMOVE_DIR
)  # fmt: skip

# These calls affect only the caller, its children, or files that Landlock guards. Sockets, System V IPC, memfd,
# fallocate, ptrace and io_uring are left out on purpose.
HARMLESS = """
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 sendfile lseek close close_range
    dup dup2 dup3 pipe pipe2 stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2
    readlink readlinkat getdents getdents64 getcwd chdir fchdir mkdir mkdirat rmdir unlink unlinkat rename renameat
    renameat2 ftruncate fsync fdatasync fadvise64 umask mmap munmap mremap mprotect madvise msync mincore brk mbind
    get_mempolicy membarrier futex set_robust_list set_tid_address rseq arch_prctl sched_yield sched_getaffinity getcpu
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_sigpending sigaltstack restart_syscall
    alarm setitimer getitimer pause nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times
    poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2 sendto recvfrom sendmsg recvmsg
    shutdown getsockname getsockopt getpid getppid gettid getuid geteuid getgid getegid getgroups getpgrp getrlimit
    getrusage sysinfo uname getrandom fork vfork execve wait4 waitid exit exit_group copy_file_range
"""
# These calls report success and do nothing. Landlock does not guard a file's mode, owner and times, so we cannot allow
# changing them, but copying a file fails if that is refused. A new session or process group would let a child escape
# the signal with which we kill the whole group.
IGNORED = """
    chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat utimensat setsid setpgid
"""
BUILDING = "flock getpgid getsid getpriority sched_getparam sched_getscheduler timerfd_create timerfd_settime"
UNSUPPORTED = "listxattr llistxattr flistxattr getxattr lgetxattr fgetxattr setxattr lsetxattr fsetxattr"
_NEW_NAMESPACES = 0x7E020000
_SET_OWNER, _SET_OWNER_EX = 8, 15
_SET_CHILD_SUBREAPER, _SET_PARENT_DEATH_SIGNAL = 36, 1


@cache
def has_landlock() -> bool:
    with suppress(OSError):  # A container's own filter may forbid the question.
        return landlockpy.supported()
    return False


def prepare(policy: Policy) -> str | None:
    """Call this before any thread starts. It returns the reason if this machine cannot confine programs."""
    try:
        seccompy.arch()
        if not seccompy.supported():
            return "its kernel has no seccomp"
    except OSError as error:
        return f"seccomp is blocked ({error})"
    try:
        if not has_landlock():
            namespaces.unshare(_needs_proc(policy))
    except OSError as error:
        return f"it has no Landlock (Linux 5.13 or later), and does not allow user namespaces ({error.strerror})"
    return None


def _needs_proc(policy: Policy) -> bool:
    return policy.grants.gpu or policy.builds


class Confinement:
    """Rules that the forkserver builds once, and that each forked candidate applies to itself with `enter`."""

    def __init__(self, policy: Policy, scratch: Path, hidden: list[str]) -> None:
        self.prctl, self.gpu = ctypes.CDLL(None).prctl, policy.grants.gpu
        self.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # The forkserver adopts orphans, so that it can wait for them.
        # CUDA reserves terabytes of addresses, and so do the runtimes of some languages. Only monitor.py limits those.
        allowance = 1 << 62 if policy.grants.gpu or policy.builds else policy.limits.memory_mb << 20
        self.address_space = psutil.Process().memory_info().vms + allowance
        access = access_for(policy, scratch, hidden)
        self.files = _file_rules(access) if has_landlock() else namespaces.Root(access, _needs_proc(policy))
        signals_are_scoped = isinstance(self.files, landlockpy.Ruleset) and bool(self.files.scoped & Scope.SIGNAL)
        self.calls = _call_rules(signals_are_scoped, policy)
        assert self.calls.program  # Reading this compiles the filter now, instead of in every candidate.

    def enter(self) -> None:
        _, ceiling = resource.getrlimit(resource.RLIMIT_AS)
        space = self.address_space if ceiling == resource.RLIM_INFINITY else min(self.address_space, ceiling)
        resource.setrlimit(resource.RLIMIT_AS, (space, space))
        if isinstance(self.files, namespaces.Root):
            self.files.enter()
        else:
            if self.gpu:  # CUDA reads its own process's maps, and names its threads.
                self.files.allow_path("/proc/self", READ | AccessFS.READ_DIR | AccessFS.WRITE_FILE)
            self.files.restrict()
        self.prctl(_SET_PARENT_DEATH_SIGNAL, 9, 0, 0, 0)
        self.calls.load()


def _file_rules(access: Access) -> landlockpy.Ruleset:
    rules = landlockpy.Ruleset(scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET)
    libraries = {path.resolve() for path in access.libraries}
    for folder in filter(Path.is_dir, [*libraries, *access.granted, *access.listed]):
        rules.allow_path(folder, AccessFS.READ_DIR)  # Importing a module lists folders.
    for root in libraries:
        for path in _without(root, access.hidden):
            with suppress(PermissionError):
                rules.allow_path(path, READ)
    for root in access.granted:
        for path in _without(root, [secret for secret in access.hidden if secret != root]):
            rules.allow_path(path, READ)
    for path in access.devices:
        rules.allow_path(path, AccessFS.READ_FILE | AccessFS.WRITE_FILE | (rules.handled_fs & AccessFS.IOCTL_DEV))
    for path in access.writable:
        rules.allow_path(path, WRITE | (READ | AccessFS.MAKE_SYM if access.runs_own_files else AccessFS.READ_FILE))
    return rules


def _without(root: Path, hidden: list[Path]) -> Iterator[Path]:
    """Paths that cover all of `root` but the hidden ones. Landlock cannot deny a path, so we allow its siblings."""
    if root in hidden:
        return
    if not (hidden := [path for path in hidden if path.is_relative_to(root)]):
        yield root
        return
    for child in root.iterdir():
        if not child.is_symlink():  # A rule would apply to the link's target, which could be anywhere.
            yield from _without(child, hidden)


def _call_rules(signals_are_scoped: bool, policy: Policy) -> seccompy.Filter:
    grants = policy.grants
    rules = seccompy.Filter(default=seccompy.Action.ERRNO | errno.EPERM)

    def allow(name: str, *conditions: ArgCmp) -> None:
        with suppress(ValueError):  # Arm does not have the older calls.
            rules.allow(name, args=conditions)

    def bits(index: int, mask: int, value: int) -> ArgCmp:
        return ArgCmp(index, CmpOp.MASKED_EQ, value, mask)

    for name in HARMLESS.split() + (["kill", "tgkill", "tkill"] if signals_are_scoped else []):
        allow(name)
    for name, flags in (("open", 1), ("openat", 2)):  # Before Linux 6.2, Landlock lets a read-only open truncate.
        allow(name, bits(flags, os.O_TRUNC, 0))
        allow(name, bits(flags, os.O_ACCMODE, os.O_WRONLY))
        allow(name, bits(flags, os.O_ACCMODE, os.O_RDWR))
    allow("clone", bits(0, _NEW_NAMESPACES, 0))
    rules.errno("clone3", errno.ENOSYS)  # Its flags cannot be inspected; libc falls back to clone.
    allow("socketpair", bits(1, 0xF, socket.SOCK_STREAM))  # A datagram pair could send to any address.
    allow("prlimit64", ArgCmp(2, CmpOp.EQ, 0))  # Limits can only be read, since root could raise its own.
    for command in (_SET_OWNER, _SET_OWNER_EX):  # These could direct signals at other processes.
        rules.errno("fcntl", errno.EPERM, args=[bits(1, 0xFFFFFFFF, command)])
    allow("fcntl")
    for request in (termios.FIONBIO, termios.FIONREAD, termios.FIOCLEX, termios.FIONCLEX):
        allow("ioctl", ArgCmp(1, CmpOp.EQ, request))
    if grants.commands:  # A link opens nothing new, because Landlock checks the file that it leads to.
        allow("symlink")
        allow("symlinkat")
    if policy.builds:  # Under Landlock the forkserver intercepts changes of mode. In a namespace, mounts are read-only.
        for name in (*CHANGING_MODES, *BUILDING.split()):
            allow(name)
        allow("socketpair", bits(1, 0xF, socket.SOCK_SEQPACKET))
        for name in ("setresuid", "setresgid"):  # `make` sets them to what they are.
            rules.errno(name, 0)
    if grants.gpu:  # The CUDA driver needs these. It listens on a local socket, but connecting stays forbidden.
        for name in ("ioctl", "memfd_create", "prctl", "set_mempolicy", "bind", "listen", "setsockopt"):
            allow(name)
        allow("socket", ArgCmp(0, CmpOp.EQ, socket.AF_UNIX), bits(1, 0xF, socket.SOCK_SEQPACKET))
    rules.errno("ioctl", errno.ENOTTY)
    # `Path.touch` sets a path's times to now, and creates the file only if that fails.
    rules.errno("utimensat", errno.EPERM, args=[ArgCmp(1, CmpOp.NE, 0), ArgCmp(2, CmpOp.EQ, 0)])
    for names, answer in ((IGNORED, 0), (UNSUPPORTED, errno.ENOTSUP)):
        for name in names.split():
            with suppress(ValueError):
                rules.errno(name, answer)
    return rules
