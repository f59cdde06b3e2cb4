# The five datasets of Contrastive Multiview Coding (Tian, Krishnan and Isola, 2020), with their official splits.
# Each is scored by cmc-eval's default probe, under the encoder's own preprocessing. Those are not the paper's
# protocols, so the paper's figures are not listed.
name: cmc
version: 1

tasks:
  - name: STL10
    dataset: stl10
    config: full
    sizes: {train: 5000, test: 8000}
    protocol: logreg
    layers: all
    main_score: top1_accuracy

  - name: ImageNet
    dataset: imagenet
    sizes: {train: 1281167, validation: 50000}
    protocol: logreg
    main_score: top1_accuracy

  - name: UCF101
    dataset: ucf101
    all_splits: true
    sizes:
      train: 9537
      test: 3783
      train of split 2: 9586
      test of split 2: 3734
      train of split 3: 9624
      test of split 3: 3696
    protocol: logreg
    frames: 8
    main_score: top1_accuracy

  - name: HMDB51
    dataset: hmdb51
    all_splits: true
    sizes:
      train: 3570
      test: 1530
      train of split 2: 3570
      test of split 2: 1530
      train of split 3: 3570
      test of split 3: 1530
    protocol: logreg
    frames: 8
    main_score: top1_accuracy

  - name: NYUDepthV2
    dataset: nyu_depth_v2
    config: 40classes
    sizes: {train: 795, test: 654}
    target: mask
    head: linear
    main_score: mean_iou
