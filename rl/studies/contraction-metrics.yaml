title: "Contraction order: the metric searched on, against the metric tested on"
tasks: [contraction]
seeds: [100, 101]
settings: {steps: 4, param: {networks: 12}}
arms:
  average: {like: frozen, param: {metric: avg_log10_speedup}}
  median: {like: frozen, param: {metric: median_log10_speedup}}
  max: {like: frozen, param: {metric: max_log10_speedup}}
  min: {like: frozen, param: {metric: min_log10_speedup}}
  total: {like: frozen, param: {metric: log10_total_flops_reduction}}
tests:  # Only these rows compare like with like.
  average: {param: {metric: avg_log10_speedup}}
  median: {param: {metric: median_log10_speedup}}
  max: {param: {metric: max_log10_speedup}}
  min: {param: {metric: min_log10_speedup}}
  total: {param: {metric: log10_total_flops_reduction}}
