# For `upslope ideate`: one program for each idea, written whole.
prompt: ideation
sampler: seeds
edit: rewrite
parents: 8
samples: 1
attempts: 100
