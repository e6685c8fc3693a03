# MAGNN on ACM with no augmenter, tuned on validation scores.
data: ACM
model:
  backbone:
    class_path: MAGNN
    init_args:
      dropout: 0.81
  augmenter: null
  lr: 0.0049
  weight_decay: 0.00022
