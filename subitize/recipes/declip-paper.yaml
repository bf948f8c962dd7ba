# DE-CLIP as published. Its sizes are the defaults of DECLIPConfig.
family: declip
steps: 5600  # 150 epochs of ShanghaiTech Part A's 300 photos
batch_size: 8
optimizer: radam
learning_rate: 1.0e-4
weight_decay: 0
schedule: constant
validations: 5
validation_photos: 30
