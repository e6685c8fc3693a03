# GCN on Cora with HES, tuned on validation scores.
data: Cora
model:
  backbone:
    class_path: GCN
    init_args:
      dropout: 0.46
  augmenter:
    class_path: HES
    init_args:
      neighbors: 5
      weight: 0.057
      real_weight: 0.79
  lr: 0.0044
  weight_decay: 7.0e-05
