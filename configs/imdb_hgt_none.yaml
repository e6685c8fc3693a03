# HGT on IMDB with no augmenter, tuned on validation scores.
data: IMDB
model:
  backbone:
    class_path: HGT
    init_args:
      dropout: 0.77
  augmenter: null
  lr: 0.0019
  weight_decay: 0.00016
