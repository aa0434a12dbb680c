# For a model under 1B parameters, on tasks whose solution can be moved.
edit: move
details: false
tune: true
tune_rounds: 0
polish_trials: 96
sampler: walk
reward: progress
advantage: centred
parents: 2
samples: 12
adam_beta2: 0.9  # Gains shrink as the search goes on, and a longer memory would shrink the updates with them.
learning_rate: 4.0e-4
