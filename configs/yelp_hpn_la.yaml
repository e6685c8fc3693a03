# HPN on Yelp with LA, tuned on validation scores.
data: Yelp
model:
  backbone:
    class_path: HPN
    init_args:
      dropout: 0.46
  augmenter:
    class_path: LA
    init_args:
      consistency: 0.6
      temperature: 0.52
      scale: 0.43
  lr: 0.0062
  weight_decay: 0.00019
