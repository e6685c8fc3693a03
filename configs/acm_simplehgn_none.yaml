# SimpleHGN on ACM with no augmenter, tuned on validation scores.
data: ACM
model:
  backbone:
    class_path: SimpleHGN
    init_args:
      dropout: 0.4
  augmenter: null
  lr: 0.0027
  weight_decay: 0.0026
