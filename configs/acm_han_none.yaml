# HAN on ACM with no augmenter, tuned on validation scores.
data: ACM
model:
  backbone:
    class_path: HAN
    init_args:
      dropout: 0.49
  augmenter: null
  lr: 0.011
  weight_decay: 2.5e-05
