# For a model that writes whole functions. Every setting keeps the default that docs/configuration.md gives.
