# GAT on Cora with no augmenter, tuned on validation scores.
data: Cora
model:
  backbone:
    class_path: GAT
    init_args:
      dropout: 0.49
  augmenter: null
  lr: 0.0075
  weight_decay: 0.00011
