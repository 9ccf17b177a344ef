# Ensembles from age-aware pretraining and from random starts, on IXI's brain scans, cut down for two cores.
# docs/papers.md gives the commands that make the table and the encoder.
#   soup-hub study small-b.yaml --output small-b
title: Ensembles from pretrained and random starts, in small

datasets:
  IXI:
    path: ixi.csv
    label_column: sex

architectures:
  - densenet_tiny_3d

train:
  voxel_size: 4.8
  # Plain training, as in the paper.
  select_by: accuracy
  probe: false
  layer_decay: 1
  clip_gradients: 0
  label_smoothing: 0
  dihedral: false
  batch_size: 8
  lr: 0.003
  warmup_epochs: 0
  cycles: 3
  cycle_epochs: 7

ensembles:
  groups:
    pretrained: {encoder: encoder}
    random: {pretrained: false}
  models: 6
  gammas: [0.4]
  sizes: [2, 3, 5, 10]
  subsets: 100000
  path_points: 15
