# The questions of Hoppe, Röhrig-Zöllner and Knechtges (arXiv 2606.01975), at a laptop's size. For theirs, raise
# `networks` to 1,000 and `steps` to 40. Every table also gives the evolved code's size, complexity and runtime.
title: "Contraction order: the spread over seeds and models"
tasks: [contraction]
seeds: [100, 101, 102]
settings: {steps: 4, param: {networks: 12}}
arms:
  135M: {like: frozen, model: HuggingFaceTB/SmolLM2-135M-Instruct}
  360M: {like: frozen, model: HuggingFaceTB/SmolLM2-360M-Instruct}
  random-edits:
