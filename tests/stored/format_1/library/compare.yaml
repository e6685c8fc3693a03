augmenters:
- null
- class_path: MAHGA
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
- class_path: LA
  init_args:
    batch_size: 32
    hidden: 4
    latent: 2
    relation_width: 2
    samples: 2
    steps: 5
    warmup: 1
    width: 4
backbones:
- class_path: HAN
  init_args:
    heads: 2
    hidden: 4
data:
  class_path: Tables
  init_args:
    schema: graph.yaml
model:
  patience: 2
seeds: 2
settings:
  MAHGA:
    augmenter.rcvae.scale: 0.6
