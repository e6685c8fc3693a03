# GCN on Pubmed with WalkNeighbors, tuned on validation scores.
data: Pubmed
model:
  backbone:
    class_path: GCN
    init_args:
      dropout: 0.37
  augmenter:
    class_path: WalkNeighbors
    init_args:
      neighbors: 3
      weight: 0.02
      real_weight: 0.25
  lr: 0.0094
  weight_decay: 6.6e-05
