"""The cores and the GPU that this process may use."""

import os
import shutil
import subprocess


def usable_cores() -> int:
    """This process's share of the cores, allowing for CPU affinity, container quotas and other ranks on the machine."""
    import loky

    return max(1, int(loky.cpu_count()) // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def own_gpu() -> dict[str, str]:
    """The environment that lets a child process see only this rank's GPU. It is empty in a run without ranks."""
    if "LOCAL_RANK" not in os.environ:
        return {}
    rank, visible = int(os.environ["LOCAL_RANK"]), os.environ.get("CUDA_VISIBLE_DEVICES")
    return {"CUDA_VISIBLE_DEVICES": str(rank) if visible is None else "".join(visible.split(",")[rank : rank + 1])}


def nvidia_driver() -> str | None:
    """The driver's version, on a machine where it has a GPU."""
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True) if shutil.which(query[0]) else None
    return next(iter(done.stdout.split()), None) if done and not done.returncode else None
