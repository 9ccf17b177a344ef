# Soups against other strategies, cut down for two cores.
#   soup-hub study docs/plans/small.yaml --output small --data Kather=FOLDER --data BreakHis=FOLDER
title: Soups against other strategies, in small

datasets:
  Kather:
    path: data/kather2016
    samples: 1500
    train: {group_column: none}  # one class is on only two slides
  BreakHis:
    path: data/breakhis
    samples: 450
    train: {folds: 3}  # by patient

architectures:
  - {name: ResNet-18, model: resnet18.a1_in1k}
  - {name: MobileNetV3, model: mobilenetv3_small_100.lamb_in1k}

seeds: [0]

train:
  recipe: paper  # shortened, and with lighter augmentation
  select_by: accuracy
  precision: bfloat16
  batch_size: 32
  randaugment_ops: 1
  randaugment_magnitude: 3
  dihedral: true
  image_size: 64
  lr: 0.001
  warmup_epochs: 2
  cycles: 6
  cycle_epochs: 1

soups:
  methods: [greedy]
  soup_sizes: 4
  path_points: 7
