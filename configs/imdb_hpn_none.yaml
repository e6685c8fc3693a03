# HPN on IMDB with no augmenter, tuned on validation scores.
data: IMDB
model:
  backbone:
    class_path: HPN
    init_args:
      dropout: 0.64
  augmenter: null
  lr: 0.0059
  weight_decay: 0.00019
