# Ensembles from pretrained and random starts, at the ensemble paper's settings.
# It needs 186 trainings of 200 epochs, and about 200 GB for the snapshots.
#   soup-hub study docs/plans/paper-b.yaml --output paper-b --data cohort=FOLDER
# Set test_sites and encoder first.
title: Ensembles from pretrained and random starts

datasets:
  cohort:
    path: data/cohort  # grey-matter maps, with a table of file_name, diagnosis, subject, age, sex and site
    train:
      stratify: [age, sex, site]
      test_sites: [site-a, site-b]  # your own sites, which training never sees

architectures:
  - densenet121_3d

train:
  # Plain training, as in the paper.
  select_by: accuracy
  probe: false
  layer_decay: 1
  clip_gradients: 0
  label_smoothing: 0
  dihedral: false
  # The batch size and the first rate are this plan's choice.
  batch_size: 8
  lr: 1e-4
  warmup_epochs: 0
  cycles: 20
  cycle_epochs: 10  # the rate falls by gamma, and a snapshot is taken, every 10 epochs

ensembles:
  groups:
    pretrained: {encoder: data/encoder.pth}  # the published checkpoint, or a run of `train --objective contrastive`
    random: {pretrained: false}
  models: 90
  schedule: step
  gammas: [0.2, 0.4, 0.6, 0.8]
  sizes: [2, 5, 10, 15, 20, 30, 40, 50, 60]
  subsets: 100000
  path_points: 30
