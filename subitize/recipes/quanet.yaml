# The shipped model: DINOv2-S with its last six blocks tuned, grounded by SigLIP 2.
exclude_sources: [bolts_washers, cells_adipocyte, cherries]  # kept new, to measure fine-tuning
steps: 16000
batch_size: 32  # for a GPU; on a CPU, use 4
learning_rate: 8.0e-4
encoder_learning_rate: 3.5e-5
warmup_steps: 100
max_grad_norm: 2.0
average_decay: 0.998
validations: 1
validation_photos: 20
model:
  text_encoder: siglip
  normalize_tokens: true
  object_head: true
  takes_examples: true
  poisson_weight: 2.0
  instance_weight: 0.5
  regional_weight: 0.5
processor:
  zoom_above: 0
  instruments:
    - a microscope image
    - a thermal camera image
    - an infrared night vision image
    - a sonar image
    - a satellite image
views:
  sides: [16, 32]
  side_step: 4
  upright_share: 0.2
  composed_share: 0.42
  drawn_share: 0.35
  mosaic_share: 0.08
  close_share: 0.09
  turned_share: 0.2
  instrument_share: 0.07
  absent_share: 0.025
  vague_share: 0.12
  unnamed_share: 0.25
  example_share: 0.2
  name_quantities: false
  clip_tokens: [252, 196, 144, 144, 144, 100, 100, 63, 30]
  source_weights:  # any other source weighs the root of its number of photos
    fsc147: 70
    coco: 95
    shanghaitech_a: 24
    shanghaitech_b: 16
