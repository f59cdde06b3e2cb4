# Two encoders and a random baseline on the five datasets of Contrastive Multiview Coding.
#
#   export DATA=/path/to/datasets
#   cmc-eval suite examples/cmc_datasets.yaml --out runs/cmc
#
# Each data_dir holds that set's official files: see docs/datasets.md. At full size this needs a GPU.

encoders:
  - timm/resnet50.a1_in1k
  - facebook/dinov2-small
  - random:timm/resnet50.a1_in1k

datasets:
  - dataset: stl10
    data_dir: ${DATA}/stl10
    layers: all
  - dataset: imagenet
    data_dir: ${DATA}/imagenet
  - dataset: ucf101
    data_dir: ${DATA}/ucf101
    all_splits: true
  - dataset: hmdb51
    data_dir: ${DATA}/hmdb51
    all_splits: true
  - dataset: nyu_depth_v2
    data_dir: ${DATA}/nyu_depth_v2

options:
  seed: 0
