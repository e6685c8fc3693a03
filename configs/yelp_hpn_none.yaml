# HPN on Yelp with no augmenter, tuned on validation scores.
data: Yelp
model:
  backbone:
    class_path: HPN
    init_args:
      dropout: 0.5
  augmenter: null
  lr: 0.005
  weight_decay: 0.0001
