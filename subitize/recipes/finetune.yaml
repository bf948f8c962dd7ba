# Teaches the shipped model your own objects, from some 20 labelled photos, on a laptop.
start: quanet
fit_scale: true
steps: 160
minutes: 7.5  # ends the run first on a slow computer
batch_size: 3
learning_rate: 4.0e-4
encoder_learning_rate: 3.0e-5
weight_decay: 0
warmup_steps: 10
max_grad_norm: 2.0
average_decay: 0.9
validations: 2
validation_photos: 12
model:
  category_dropout: 0.1
  alignment_weight: 0  # it costs seven passes of the text encoder for each new count
views:
  sides: [16, 26]
  probes: 5
  absent_share: 0.03
  clip_tokens: [144, 144, 63]
