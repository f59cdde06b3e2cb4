encoders:
  - histogram
  - encoder: histogram
    name: coarse histogram
    image_size: 2
datasets:
  - fruit
options:
  target: ripeness
  protocol: centroid
  scores: kappa
