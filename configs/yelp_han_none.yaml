# HAN on Yelp with no augmenter, tuned on validation scores.
data: Yelp
model:
  backbone:
    class_path: HAN
    init_args:
      dropout: 0.36
  augmenter: null
  lr: 0.028
  weight_decay: 3.6e-05
