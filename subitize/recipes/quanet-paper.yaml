# QUANet as published, for a GPU and all of FSC-147.
steps: 22900  # 200 epochs of 3,659 photos
batch_size: 32
learning_rate: 1.0e-4
encoder_learning_rate: 1.0e-4
weight_decay: 0.05
schedule: step
validations: 40
model:
  vision_backbone: facebook/dinov2-with-registers-base@a1d738ccfa7ae170945f210395d99dde8adb1805
  text_backbone: google-bert/bert-base-uncased@86b5e0934494bd15c9632b12f734a8a67f723594
  text_encoder: bert
  feature_blocks: [12]
  hidden_size: 512
  interaction_heads: 8
  mlp_ratio: 4
  cnn_channels: [256, 128]
  decoder_heads: 16
  detail_channels: 0
  cells_per_token: 24  # 16 x 16 tokens give a map of 384 x 384
  positive_density: false
  ranking_patch: 16  # 576 patches
  ranking_share: 1.0
  stream_weight: 1.0
  relative_counting: false
  regional_weight: 0
  spacing_weight: 0
  grounding_weight: 0
processor:
  short_side: 16
  tile_side: 16
  tile_overlap: 10  # windows about a third of their side apart
  min_spacing: 0  # the paper does not zoom
  target_blur: 0  # Gaussians of sigma 1
views:
  sides: [16, 16]
