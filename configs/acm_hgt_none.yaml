# HGT on ACM with no augmenter, tuned on validation scores.
data: ACM
model:
  backbone:
    class_path: HGT
    init_args:
      dropout: 0.81
  augmenter: null
  lr: 0.0018
  weight_decay: 4.2e-05
