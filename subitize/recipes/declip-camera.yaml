# Adapts the shipped crowd counter to one camera, from a folder of its frames, on a laptop.
family: declip
start: declip
max_photos: 30  # the detector takes up to half a minute for each
steps: 200
minutes: 15  # ends the run first on a slow computer
batch_size: 2
learning_rate: 2.0e-4
weight_decay: 0
warmup_steps: 10
max_grad_norm: 1.0
average_decay: 0.95
validations: 2
views:
  mosaic_share: 0.05
  composed_share: 0.15
