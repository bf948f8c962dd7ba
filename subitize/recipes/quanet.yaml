# A new small model: DINOv2-S with its last six blocks tuned, grounded by CLIP.
exclude_sources: [bolts_washers, cells_adipocyte, cherries]  # kept new, to measure fine-tuning
steps: 2500
batch_size: 4
learning_rate: 7.0e-4
encoder_learning_rate: 3.5e-5
warmup_steps: 40
max_grad_norm: 2.0
average_decay: 0.996
validations: 1
validation_photos: 20
model:
  normalize_tokens: true
  poisson_weight: 2.0
  instance_weight: 0.5
  regional_weight: 0.5
processor:
  zoom_above: 0
views:
  sides: [16, 26]
  side_step: 2
  mosaic_share: 0.16
  composed_share: 0.4
  drawn_share: 0.3
  absent_share: 0.04
  clip_tokens: [252, 252, 196, 196, 144, 144, 63, 30]
  source_weights:
    fsc147: 40
    coco: 34
    shanghaitech_a: 8
    shanghaitech_b: 4
    aquarium: 3
    nwpu_vhr10: 3
    pears: 2
    blood_txl_pbc: 2
    tree_tops: 1
    tomato_video: 0.7
    football: 0.8
    chess: 0.7
