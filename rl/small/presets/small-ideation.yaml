# For `upslope ideate` with a model under 3B parameters, which writes one formula for each idea.
# It adds to the preset `ideation`.
edit: line
