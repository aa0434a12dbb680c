# EVOLVE-BLOCK-START
def select_bin(existing_bins_snapshot, item_size_to_add):
    item, capacity = item_size_to_add, existing_bins_snapshot[0].capacity
    spaces = {b.id: b.remaining_space for b in existing_bins_snapshot if b.remaining_space >= item} | {-1: capacity}
    return max(spaces, key=lambda id: float(priority(item / capacity, (spaces[id] - item) / capacity)))


def update_after_select(existing_bins_snapshot, item_size_added, bin_id_selected):
    pass


def priority(item, left):
    """The bin with the highest priority gets the item. `left` is the space that would then be left in it."""
    value = 0.0 * left
    return value


# EVOLVE-BLOCK-END
