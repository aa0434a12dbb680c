"""The cores and the GPU that this process may use."""

import os


def usable_cores() -> int:
    """The cores that this process may use, after CPU affinity, container quotas, and its fellow ranks' shares."""
    import loky

    return max(1, int(loky.cpu_count()) // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def own_gpu() -> dict[str, str]:
    """The variable that shows a child process this rank's GPU alone. Outside a launcher's ranks, nothing changes."""
    if "LOCAL_RANK" not in os.environ:
        return {}
    rank, visible = int(os.environ["LOCAL_RANK"]), os.environ.get("CUDA_VISIBLE_DEVICES")
    return {"CUDA_VISIBLE_DEVICES": str(rank) if visible is None else "".join(visible.split(",")[rank : rank + 1])}
