title: Does learning pay?
tasks: [circle-packing, autocorr-3]
seeds: [200, 201, 202, 203, 204]
settings: {steps: 64, timeout: 5}
arms: [trained, frozen, random-edits, constants]
