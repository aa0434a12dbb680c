"""The evolved policy in program.py as a libCacheSim plugin: `evolved_cache(1000).process_trace(reader)`."""

import runpy
from pathlib import Path
from typing import Any

import libcachesim

Policy = runpy.run_path(str(Path(__file__).with_name("policy.py")))["Policy"]


def evolved_cache(cache_size: int, **options: Any) -> Any:
    def remove(policy: Any, id: int) -> None:
        if str(id) in policy.cache:
            policy.remove(str(id))

    return libcachesim.PluginCache(
        cache_size,
        cache_init_hook=lambda params: Policy(params.cache_size),
        cache_hit_hook=lambda policy, request: policy.hit(str(request.obj_id)),
        cache_miss_hook=lambda policy, request: policy.insert(str(request.obj_id), request.obj_size),
        cache_eviction_hook=lambda policy, request: int(policy.evict(str(request.obj_id), request.obj_size)),
        cache_remove_hook=remove,
        cache_free_hook=lambda policy: None,
        **{"cache_name": "Evolved"} | options,
    )
