data:
  class_path: Tables
  init_args:
    schema: graph.yaml
model:
  augmenter:
    class_path: MAHGA
    init_args:
      estimator:
        class_path: GWB
        init_args:
          iterations: 2
      rcvae:
        class_path: RCVAE
        init_args:
          batch_size: 32
          hidden: 4
          latent: 2
          relation_width: 2
          steps: 5
          width: 4
      warmup: 1
  backbone:
    class_path: HPN
    init_args:
      hidden: 4
  patience: 2
seeds: 2
space:
  augmenter.rcvae.width: null
  backbone.hidden: null
