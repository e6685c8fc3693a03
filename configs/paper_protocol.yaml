# MAHGA as its paper prints it. Add --data and --model.backbone to run it on another cell.
# On ACM and Yelp its graphs have millions of edges, so set edges_per_node there too.
data: IMDB
model:
  backbone: HAN
  adaptive: false
  calibrate: false
  augmenter:
    class_path: MAHGA
    init_args:
      rcvae:
        width: null # all generated columns
        scale: 1
        evaluate_on_draw: true
        stabilize: false
      estimator: SGWB
      align: degrees
      positions: random # equation 10
      edges_per_node: null
      evaluate_on_synthetic: true
      weigh_metapaths: false
      consistency: 0
      steady_norms: false
