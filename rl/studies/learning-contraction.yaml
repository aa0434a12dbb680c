title: Does learning pay on contraction orders?
tasks: [contraction]
seeds: [200, 201, 202, 203, 204]
settings: {steps: 16, timeout: 5, param: {networks: 24}}
arms: [trained, frozen, best-of-n, random-edits, constants]
