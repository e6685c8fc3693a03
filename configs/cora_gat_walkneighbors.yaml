# GAT on Cora with WalkNeighbors, tuned on validation scores.
data: Cora
model:
  backbone:
    class_path: GAT
    init_args:
      dropout: 0.53
  augmenter:
    class_path: WalkNeighbors
    init_args:
      neighbors: 4
      weight: 0.083
      real_weight: 0.74
  lr: 0.0065
  weight_decay: 2.5e-05
