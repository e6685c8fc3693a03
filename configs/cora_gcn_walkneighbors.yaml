# GCN on Cora with WalkNeighbors, tuned on validation scores.
data: Cora
model:
  backbone:
    class_path: GCN
    init_args:
      dropout: 0.5
  augmenter:
    class_path: WalkNeighbors
    init_args:
      neighbors: 6
      weight: 0.048
      real_weight: 0.7
  lr: 0.0037
  weight_decay: 9.9e-05
