"""RSDict-SF: predict the feedback vector that a set of words would lead to, and aim for the ideal or the unseen."""

import numpy as np

NOISE_LEVELS = np.logspace(-2, 3, 11)
STARTS, SWEEPS, MOST_SEEN = 32, 2, 2000


class Steering:
    def __init__(self, features: np.ndarray, vectors: np.ndarray) -> None:
        """Each row is a working solution: its summed word embeddings in `features`, and its fitnesses in `vectors`."""
        from sklearn.linear_model import RidgeCV

        # Tasks state no bounds on their scores, so we scale to the range seen so far, without the worst outliers.
        low, high = np.quantile(vectors, 0.05, axis=0), vectors.max(0)
        self.seen = np.clip((vectors - low) / np.where(high > low, high - low, 1), 0, 1)
        self.varies = high > low
        # These are the posterior means of one Gaussian process for each instance, with a dot-product kernel and white
        # noise. In this form the cost grows with the number of solutions, and not with its cube.
        self.models = RidgeCV(NOISE_LEVELS, alpha_per_target=True).fit(features, self.seen)

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.models.predict(features).reshape(len(features), -1)

    def choose(self, features: np.ndarray, target: np.ndarray) -> int:
        return int(np.linalg.norm(self.predict(features) - target, axis=1).argmin())

    def ideal(self) -> np.ndarray:
        """A target beyond the best on every instance, so that a prediction above the best so far is not penalised."""
        return 2.0 * self.varies

    def farthest(self, random: np.random.Generator) -> np.ndarray:
        """The point of the box that is farthest from all seen, by coordinate ascent from many starts."""
        seen = np.unique(self.seen, axis=0)
        seen = seen[random.permutation(len(seen))[:MOST_SEEN]]
        points = random.random((STARTS, seen.shape[1])) * self.varies
        # The squared distance from each start to each seen point.
        squares = (points**2).sum(1)[:, None] - 2 * points @ seen.T + (seen**2).sum(1)
        for axis in [*random.permutation(np.flatnonzero(self.varies))[:200]] * SWEEPS:
            rest = squares - (points[:, axis, None] - seen[:, axis]) ** 2
            options = np.stack([points[:, axis], np.zeros(STARTS), np.ones(STARTS), random.random(STARTS)])
            clearance = (rest + (options[:, :, None] - seen[:, axis]) ** 2).min(2)
            points[:, axis] = options[clearance.argmax(0), range(STARTS)]
            squares = rest + (points[:, axis, None] - seen[:, axis]) ** 2
        return points[squares.min(1).argmax()]
