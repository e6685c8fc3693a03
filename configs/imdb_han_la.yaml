# HAN on IMDB with LA, tuned on validation scores.
data: IMDB
model:
  backbone:
    class_path: HAN
    init_args:
      dropout: 0.5
  augmenter:
    class_path: LA
    init_args:
      consistency: 1.0
      temperature: 0.5
      scale: 0.4
  lr: 0.02
  weight_decay: 0.0001
