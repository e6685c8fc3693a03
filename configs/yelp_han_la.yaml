# HAN on Yelp with LA, tuned on validation scores.
data: Yelp
model:
  backbone:
    class_path: HAN
    init_args:
      dropout: 0.36
  augmenter:
    class_path: LA
    init_args:
      consistency: 0.41
      temperature: 0.54
      scale: 0.64
  lr: 0.014
  weight_decay: 0.00014
