# EVOLVE-BLOCK-START
from math import log2


def find_edge_path(inputs, output, size_dict):
    weights = {label: [] for label in size_dict if label not in output}
    for labels in inputs:
        for label in weights.keys() & labels:
            weights[label].append(sum(log2(size_dict[other]) for other in labels))
    place = {label: n / len(weights) for n, label in enumerate(weights)}
    return sorted(weights, key=lambda k: -priority(log2(size_dict[k]), min(weights[k]), max(weights[k]), place[k]))


def priority(size, small, large, place):
    """The highest goes first. size, small, large: log sizes of the index and of its tensors. place: from 0 to 1."""
    value = 1.0 * size
    return value


# EVOLVE-BLOCK-END
