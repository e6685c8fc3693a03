format_version: 1
seed_everything: 0
model:
  backbone:
    class_path: hetaug_pl.HAN
    init_args:
      hidden: 4
      heads: 2
      layers: 1
      dropout: 0.5
      attention_dropout: 0.9
  lr: 0.03
  weight_decay: 0.0001
  monitor: val_micro_f1
  patience: 8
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
trainer:
  accelerator: auto
  strategy: auto
  devices: 1
  num_nodes: 1
  fast_dev_run: false
  max_epochs: 12
  max_steps: -1
  overfit_batches: 0.0
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: 1
  enable_progress_bar: false
  enable_model_summary: false
  accumulate_grad_batches: 1
  inference_mode: true
  use_distributed_sampler: true
  detect_anomaly: false
  barebones: false
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: runs
  enable_autolog_hparams: true
data:
  class_path: hetaug_pl.Tables
  init_args:
    schema: /tmp/example/library/graph.yaml
    split_seed: 0
    metapaths: null
    batch_size: auto
    fanout: null
    metapath_entries: null
