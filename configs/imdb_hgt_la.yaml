# HGT on IMDB with LA, tuned on validation scores.
data: IMDB
model:
  backbone:
    class_path: HGT
    init_args:
      dropout: 0.7
  augmenter:
    class_path: LA
    init_args:
      consistency: 1.0
      temperature: 0.5
      scale: 0.4
  lr: 0.002
  weight_decay: 0.0001
