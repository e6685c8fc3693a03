# MAGNN on Yelp with LA, tuned on validation scores.
data: Yelp
model:
  backbone:
    class_path: MAGNN
    init_args:
      dropout: 0.56
  augmenter:
    class_path: LA
    init_args:
      consistency: 0.4
      temperature: 0.8
      scale: 0.46
  lr: 0.01
  weight_decay: 0.0012
