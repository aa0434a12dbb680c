"""Compares the memory plan with the peak that an update really takes on a CPU, and times that update.

python benchmarks/memory.py --tokens 2400
"""

import argparse
import resource
import time
from pathlib import Path
from random import Random

import psutil

from upslope.buffers.records import Rollout
from upslope.rl.defaults import complete
from upslope.rl.training import architectures, memory_plan
from upslope.rl.training.memory_plan import GIB
from upslope.rl.training.model import Model, ModelSettings
from upslope.rl.training.trainer import Trainer, TrainerSettings

PROMPT_TOKENS, REPLY_TOKENS = 600, 300

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
parser.add_argument("--tokens", type=int, default=2400, help="in the update's one pass")
args = parser.parse_args()

config, random = complete({"model": args.model, "device": "cpu"}, learns=True), Random(0)
plan = memory_plan.divide(architectures.describe(args.model), config.pick(memory_plan.Settings), True, free=0)
libraries = psutil.Process().memory_info().rss
trainer = Trainer(Model(config.pick(ModelSettings), trainable=True), config.pick(TrainerSettings), Path("out"))
prompt, count = random.choices(range(1000), k=PROMPT_TOKENS), (args.tokens - PROMPT_TOKENS) // REPLY_TOKENS
replies = [random.choices(range(1000), k=REPLY_TOKENS) for _ in range(count)]
start = time.perf_counter()
trainer.update([(Rollout(prompt, reply, [0.0] * REPLY_TOKENS), (-1.0) ** n) for n, reply in enumerate(replies)])
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
planned = plan.weights + plan.adapter + memory_plan.UPDATE + args.tokens * plan.token
print(f"The update of {args.tokens:,} tokens in {config.dtype} took {time.perf_counter() - start:.0f} s.")
print(f"Planned {planned / GIB:.2f} GiB; measured {(peak - libraries) / GIB:.2f}, beside {libraries / GIB:.2f} before.")
