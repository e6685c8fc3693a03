# HAN on IMDB with no augmenter, tuned on validation scores.
data: IMDB
model:
  backbone:
    class_path: HAN
    init_args:
      dropout: 0.5
  augmenter: null
  lr: 0.02
  weight_decay: 0.0001
