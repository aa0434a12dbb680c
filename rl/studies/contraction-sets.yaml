title: "Contraction order: the networks searched on, against the networks tested on"
tasks: [contraction]
seeds: [100, 101]
settings: {steps: 4, param: {networks: 6}}
arms:
  small: {like: frozen, param: {family: small}}
  middle: {like: frozen, param: {family: middle}}
  large: {like: frozen, param: {family: large}}
  all: {like: frozen, param: {family: all}}
tests:  # Only these rows compare like with like.
  small: {param: {family: small}}
  middle: {param: {family: middle}}
  large: {param: {family: large}}
