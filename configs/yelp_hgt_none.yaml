# HGT on Yelp with no augmenter, tuned on validation scores.
data: Yelp
model:
  backbone:
    class_path: HGT
    init_args:
      dropout: 0.56
  augmenter: null
  lr: 0.002
  weight_decay: 0.00018
