# GCN on Cora with no augmenter, tuned on validation scores.
data: Cora
model:
  backbone:
    class_path: GCN
    init_args:
      dropout: 0.48
  augmenter: null
  lr: 0.0038
  weight_decay: 8.5e-05
