title: Evolved heuristics on held-out instances
tasks: [cache, contraction]
seeds: [100, 101, 102, 103, 104]
settings: {steps: 4}
arms: [trained]
