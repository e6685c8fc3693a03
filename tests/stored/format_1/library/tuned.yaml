format_version: 1
seed_everything: 0
model:
  backbone:
    class_path: hetaug_pl.HPN
    init_args:
      hidden: 4
      layers: 2
      dropout: 0.5
      restart: 0.3
  lr: 0.005
  weight_decay: 0.0001
  monitor: val_micro_f1
  patience: 2
  replay: true
  augmenter:
    class_path: hetaug_pl.MAHGA
    init_args:
      rcvae:
        class_path: hetaug_pl.RCVAE
        init_args:
          width: 4
          scale: 0.4
          likelihood: auto
          latent: 2
          hidden: 4
          relation_width: 2
          steps: 5
          batch_size: 32
          lr: 0.01
          evaluate_on_draw: false
      intra: 1
      inter: 1
      estimator:
        class_path: hetaug_pl.GWB
        init_args:
          blocks: null
          iterations: 2
          sinkhorn_iterations: 50
          entropy: 0.005
      metapaths: null
      align: features
      positions: coupling
      edges_per_node: 2.0
      evaluate_on_synthetic: false
      weigh_metapaths: true
      consistency: 1.0
      temperature: 0.5
      balanced: true
      warmup: 1
      steady_norms: true
trainer: {}
data:
  class_path: hetaug_pl.Tables
  init_args:
    schema: /tmp/example/library/graph.yaml
    split_seed: 0
    metapaths: null
    batch_size: auto
    fanout: null
    metapath_entries: null
