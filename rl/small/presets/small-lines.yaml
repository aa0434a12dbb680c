# For a model under 1B parameters, which finishes one line of a Python program and leaves its numbers to the tuner.
edit: line
details: false
tune: true
tune_rounds: 1
fit_trials: 24
polish_trials: 42
prune_trials: 6
restart_after: 8
reward: gain
advantage: centred
parents: 6
samples: 4
learning_rate: 6.0e-4
