"""Which files a candidate may use. Landlock enforces that, or else a user namespace does."""

import os
import site
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from upslope.envs.sandbox.protocol import Policy

SYSTEM_LIBRARIES = "/lib /lib64 /usr/lib /usr/lib64 /usr/local/lib /etc/ld.so.cache /dev/urandom /dev/zero"
COMMANDS = "/usr /bin /etc/alternatives /etc/ld.so.conf /etc/localtime"
NOT_COMMANDS = "/usr/src /usr/etc /usr/local/src /usr/local/etc"  # People keep their projects and settings here.
GPU_FILES = "/sys /proc/driver /proc/devices /proc/modules /proc/cpuinfo /proc/meminfo /proc/filesystems /proc/sys/vm"
GPU_FILES += " /usr/local/nvidia"  # Containers have the driver's libraries here.


class Access(NamedTuple):
    libraries: list[Path]  # They can be read, apart from what is hidden.
    granted: list[Path]  # The same, but one of these can be read even if it is itself among the hidden.
    hidden: list[Path]
    listed: list[Path]  # Only the names of their files can be seen.
    devices: list[Path]
    writable: list[Path]
    runs_own_files: bool


def access_for(policy: Policy, scratch: Path, hidden: Iterable[str]) -> Access:
    grants = policy.grants
    python = [sys.executable, f"{sys.prefix}/pyvenv.cfg", f"{sys.prefix}/lib", f"{sys.base_prefix}/lib"]
    python += [sysconfig.get_path("stdlib"), *site.getsitepackages()]
    python += [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return Access(
        libraries=_present([*python, *SYSTEM_LIBRARIES.split(), *COMMANDS.split() * grants.commands]),
        granted=_present([*grants.read, *policy.readable, *GPU_FILES.split() * grants.gpu]),
        hidden=[Path(path).resolve() for path in (*hidden, *NOT_COMMANDS.split())],
        listed=_present(policy.listed),
        devices=[Path(os.devnull), *(Path("/dev").glob("nvidia*") if grants.gpu else [])],
        writable=[scratch.resolve(), *([Path(policy.workspace)] if policy.workspace else [])],
        runs_own_files=grants.commands,
    )


def _present(paths: Iterable[str]) -> list[Path]:
    return [Path(path) for path in dict.fromkeys(paths) if os.path.exists(path)]
