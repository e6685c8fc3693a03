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
  lr: 0.03
  weight_decay: 0.0001
  monitor: val_micro_f1
  patience: auto
  replay: true
  augmenter:
    class_path: hetaug_pl.IntraMetapath
    init_args:
      graphs: 1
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
      evaluate_on_synthetic: true
      weigh_metapaths: true
      consistency: 1.0
      temperature: 0.5
      balanced: true
      warmup: 50
      steady_norms: true
trainer:
  accelerator: auto
  strategy: auto
  devices: 1
  num_nodes: 1
  fast_dev_run: false
  max_epochs: 4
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
