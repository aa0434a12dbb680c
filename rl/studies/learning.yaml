title: Does learning pay?
tasks: [circle-packing, autocorr-3]
seeds: [100, 101, 102, 103, 104]
settings: {steps: 32}
arms: [trained, frozen, random-edits, constants]
