# The shipped crowd counter. Its scale comes from a detector and from composed crowds, not labels.
family: declip
steps: 900
batch_size: 2
learning_rate: 2.0e-3
weight_decay: 0.01
warmup_steps: 20
max_grad_norm: 1.0
average_decay: 0.99
validations: 1
validation_photos: 3
model:
  crops: 2
  own_numbers: [0, 2, 5, 12, 25, 50, 100, 200, 400, 800, 1600, 3200]
  prompt_length: 8
  readout: expected
  ranking_weight: 0.02
  scale_weight: 1.0
  nesting_weight: 0.3
processor:
  zoom_above: 300
views:
  mosaic_share: 0.15
  composed_share: 0.35
