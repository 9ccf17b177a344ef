# Soups against other strategies, at the DDWA paper's settings. It needs a GPU, and about 170 GB for the snapshots.
#   soup-hub study docs/plans/paper-a.yaml --output paper-a --data BreakHis=FOLDER --data SCAN=FOLDER
title: Soups against other strategies

datasets:
  BreakHis: data/breakhis
  SCAN: data/scan

architectures:
  - {name: ResNet-50, model: resnet50.tv_in1k}
  - {name: VGG19-BN, model: vgg19_bn.tv_in1k}
  - {name: DenseNet-121, model: densenet121.tv_in1k}

seeds: [0]

train:
  recipe: paper  # 224 px, batch 16, 30 cycles of 3 epochs, peak rate 2e-4
  select_by: accuracy
  # Patients are kept in one split. `group_column: none` splits 8:1:1 by image, which inflates scores.
  group_column: auto

soups:
  rate_factors: [0.5, 0.75, 1]  # the constant rates: 1e-4, 1.5e-4 and 2e-4
  soup_sizes: 30
  path_points: 7
