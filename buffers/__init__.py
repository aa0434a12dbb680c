"""The program database, and the samplers that draw parents from it."""
