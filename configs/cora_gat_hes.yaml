# GAT on Cora with HES, tuned on validation scores.
data: Cora
model:
  backbone:
    class_path: GAT
    init_args:
      dropout: 0.45
  augmenter:
    class_path: HES
    init_args:
      neighbors: 6
      weight: 0.051
      real_weight: 0.53
  lr: 0.0079
  weight_decay: 2.5e-05
