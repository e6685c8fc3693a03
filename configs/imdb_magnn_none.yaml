# MAGNN on IMDB with no augmenter, tuned on validation scores.
data: IMDB
model:
  backbone:
    class_path: MAGNN
    init_args:
      dropout: 0.78
  augmenter: null
  lr: 0.005
  weight_decay: 0.00048
