# SimpleHGN on Yelp with no augmenter, tuned on validation scores.
data: Yelp
model:
  backbone:
    class_path: SimpleHGN
    init_args:
      dropout: 0.36
  augmenter: null
  lr: 0.0047
  weight_decay: 0.02
