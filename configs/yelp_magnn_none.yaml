# MAGNN on Yelp with no augmenter, tuned on validation scores.
data: Yelp
model:
  backbone:
    class_path: MAGNN
    init_args:
      dropout: 0.64
  augmenter: null
  lr: 0.0072
  weight_decay: 0.00084
