# For a model under 1B parameters, on a task that has no line of Python for it to finish.
edit: rewrite
reply_tokens: 512
learning_rate: 6.0e-4
