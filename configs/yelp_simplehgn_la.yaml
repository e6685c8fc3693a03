# SimpleHGN on Yelp with LA, tuned on validation scores.
data: Yelp
model:
  backbone:
    class_path: SimpleHGN
    init_args:
      dropout: 0.36
  augmenter:
    class_path: LA
    init_args:
      consistency: 0.71
      temperature: 0.38
      scale: 0.32
  lr: 0.0032
  weight_decay: 0.02
