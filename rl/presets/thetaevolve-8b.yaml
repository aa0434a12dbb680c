# ThetaEvolve (arXiv 2511.23473) with its 8B model. docs/configuration.md says where this differs from the paper.
model: deepseek-ai/DeepSeek-R1-0528-Qwen3-8B
steps: 65
parents: 32
samples: 16
edit: diff
details: true
sampler: islands
population: 10000
archive: 1000
islands: 10
temperature: 1.0
reply_tokens: 16384
context: 32768
reward: score
lazy: 1
loss: grpo
adam_beta2: 0.98
weight_decay: 0.1
lora_rank: 32
lora_alpha: 32
learning_rate: 1.0e-5  # Ten times the rate of the paper, which trains all weights.
shaping:
  autocorr-2: {low: 0.91, high: 0.96, power: 1, scale: 3}
  autocorr-3: {low: 1.4557, high: 3.2, power: 3, scale: 3}
