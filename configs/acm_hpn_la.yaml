# HPN on ACM with LA, tuned on validation scores.
data: ACM
model:
  backbone:
    class_path: HPN
    init_args:
      dropout: 0.62
  augmenter:
    class_path: LA
    init_args:
      consistency: 1.6
      temperature: 0.47
      scale: 0.35
  lr: 0.005
  weight_decay: 0.00039
