# CompGCN on ACM with no augmenter, tuned on validation scores.
data: ACM
model:
  backbone:
    class_path: CompGCN
    init_args:
      dropout: 0.58
  augmenter: null
  lr: 0.0051
  weight_decay: 8.5e-05
