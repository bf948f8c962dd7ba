# What `subitize teach` runs: a few marked photos tune a copy of the layers above the encoders.
steps: 180
minutes: 0.6  # ends it first on a slow computer
batch_size: 1
uses: 4
learning_rate: 2.0e-4
encoder_learning_rate: 0
weight_decay: 0
warmup_steps: 8
max_grad_norm: 2.0
average_decay: 0.95
schedule: constant
validations: 1
views:
  sides: [20, 24]
  clip_tokens: [63]
