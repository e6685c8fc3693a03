# A W&B sweep that searches HGT with MAHGA on ACM. `hetaug tune` needs no account, and averages over seeds.
# The classes come from the config, since an option must follow its class and the agent picks the order.
name: HGT with MAHGA
program: hetaug_pl
command: ["${env}", "${interpreter}", -m, "${program}", fit, --wandb, --config=acm_hgt_mahga.yaml, --seed_everything=1000, "${args}"]
method: bayes
run_cap: 50
metric: {name: val_micro_f1, goal: maximize}
parameters:
  model.lr: {distribution: log_uniform_values, min: 0.0005, max: 0.05}
  model.weight_decay: {distribution: log_uniform_values, min: 0.000001, max: 0.01}
  model.backbone.hidden: {values: [32, 64, 128, 256]}
  model.backbone.dropout: {distribution: uniform, min: 0.1, max: 0.8}
  model.augmenter.consistency: {distribution: log_uniform_values, min: 0.1, max: 5.0}
  model.augmenter.edges_per_node: {distribution: log_uniform_values, min: 0.5, max: 8.0}
  model.augmenter.rcvae.scale: {distribution: log_uniform_values, min: 0.1, max: 1.5}
