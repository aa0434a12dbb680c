title: Does learning pay on a systems task?
tasks: [bin-packing]
seeds: [100, 101, 102, 103, 104]
settings: {steps: 6}
arms: [trained, frozen, random-edits, constants]
