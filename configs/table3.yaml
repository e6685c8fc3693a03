# For `grid`: Table 3 of the MAHGA paper, with the paper's own protocol and with consistency training alone.
data: [ACM]
backbones: [HAN, HPN, MAGNN, HGT, SimpleHGN, CompGCN]
augmenters:
  none: null
  Structure-level: RCVAE
  Intra-Metapath: IntraMetapath
  Inter-Metapath: InterMetapath
  MAHGA: MAHGA
  Consistency alone: Consistency
  As printed:
    class_path: MAHGA
    init_args:
      rcvae: {width: null, scale: 1, evaluate_on_draw: true}
      estimator: SGWB
      align: degrees
      positions: random
      edges_per_node: 10 # the paper sets no limit, and then PSP's graphs have millions of edges
      evaluate_on_synthetic: true
      weigh_metapaths: false
      consistency: 0
      steady_norms: false
seeds: [600, 601, 602, 603, 604] # they have chosen no setting
checkpoints: false
out: table3
