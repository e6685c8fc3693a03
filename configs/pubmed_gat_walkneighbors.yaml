# GAT on Pubmed with WalkNeighbors, tuned on validation scores.
data: Pubmed
model:
  backbone:
    class_path: GAT
    init_args:
      dropout: 0.45
  augmenter:
    class_path: WalkNeighbors
    init_args:
      neighbors: 3
      weight: 0.027
      real_weight: 0.25
  lr: 0.0084
  weight_decay: 0.00011
