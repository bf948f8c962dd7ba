# The shipped model: DINOv2-S with its last six blocks tuned, grounded by CLIP.
# Its sizes are the defaults of QUANetConfig.
exclude_sources: [bolts_washers, cells_adipocyte, cherries]  # kept new, to measure fine-tuning
steps: 3000
batch_size: 4
learning_rate: 1.0e-3
encoder_learning_rate: 3.5e-5
warmup_steps: 40
max_grad_norm: 2.0
average_decay: 0.995
validations: 1
validation_photos: 60
views:
  sides: [14, 26]
  mosaic_share: 0.12
  composed_share: 0.32
  absent_share: 0.025
  source_weights:
    fsc147: 50
    coco: 20
    shanghaitech_a: 8
    shanghaitech_b: 4
    aquarium: 3
    nwpu_vhr10: 3.5
    pears: 2.5
    blood_txl_pbc: 2
    tree_tops: 1.5
    tomato_video: 1
    football: 1
    chess: 0.5
