# HPN on ACM with no augmenter, tuned on validation scores.
data: ACM
model:
  backbone:
    class_path: HPN
    init_args:
      dropout: 0.64
  augmenter: null
  lr: 0.0038
  weight_decay: 6.1e-05
