# The image classification, clustering and zero-shot tasks of MIEB, the Massive Image Embedding Benchmark (Xiao et
# al., 2025). docs/suites.md says where these facts come from, and which tasks have been run.
name: mieb
version: 1

tasks:
  # Classification

  - name: Birdsnap
    dataset: mteb/birdsnap
    dataset_revision: fd23015508be94f0b5b59d61630e4ea2536509e4
    columns: {class: common, group: none}
    sizes: {train: 16000, test: 1851}
    protocol: mieb
    main_score: top1_accuracy

  - name: Caltech101
    dataset: mteb/Caltech101
    dataset_revision: 011e51e5fb01f0c820824734edb7a539ab8e6650
    columns: {group: none}
    sizes: {train: 3060, test: 6084}
    protocol: mieb
    main_score: top1_accuracy

  - name: CIFAR10
    dataset: mteb/cifar10
    dataset_revision: 69a62dd171e24a133d193073e73fda4dbb823266
    columns: {group: none}
    sizes: {train: 50000, test: 10000}
    protocol: mieb
    main_score: top1_accuracy
    published:
      - encoder: facebook/dinov2-small
        revision: ed25f3a
        score: 92.954
        source: embeddings-benchmark/results
      - encoder: facebook/dinov2-base
        revision: f9e44c8
        score: 96.446
        source: embeddings-benchmark/results
      - encoder: google/siglip-base-patch16-224
        revision: 7fd15f0
        score: 92.596
        source: embeddings-benchmark/results

  - name: CIFAR100
    dataset: mteb/cifar100
    dataset_revision: ac5511f885f65fb75d31a9d8810a8440913f7721
    columns: {class: fine_label, group: none}
    sizes: {train: 50000, test: 10000}
    protocol: mieb
    main_score: top1_accuracy
    published:
      - encoder: facebook/dinov2-small
        revision: ed25f3a
        score: 77.018
        source: embeddings-benchmark/results

  - name: Country211
    dataset: mteb/wds_country211
    dataset_revision: c909965b14b8ce3d117da2b2fd40f6134e542b09
    columns: {class: cls, group: none}
    sizes: {train: 31650, test: 21100}
    protocol: mieb
    main_score: top1_accuracy

  - name: DTD
    dataset: mteb/dtd
    dataset_revision: 96726183040de9e64a590d08eaac8de940dfcbdf
    columns: {group: none}
    sizes: {train: 3760, test: 1880}
    protocol: mieb
    main_score: top1_accuracy

  - name: EuroSAT
    dataset: mteb/eurosat-rgb
    dataset_revision: da02b77448e750b3b034e0b5da008167b9706571
    columns: {group: none}
    sizes: {train: 16200, test: 5400}
    protocol: mieb
    main_score: top1_accuracy

  - name: FER2013
    dataset: mteb/wds_fer2013
    dataset_revision: b8098161447ce06fe2c52fe243a8efe6e89ddfa3
    columns: {class: cls, group: none}
    sizes: {train: 28709, test: 7178}
    protocol: mieb
    main_score: top1_accuracy

  - name: FGVCAircraft
    dataset: mteb/FGVCAircraft
    dataset_revision: 3ae0e4e94e37c610c26df758ec3255fa90d80e67
    columns: {class: variant, group: none}
    sizes: {train: 3334, test: 3333}
    protocol: mieb
    main_score: top1_accuracy

  - name: Food101Classification
    dataset: mteb/food101
    dataset_revision: 7cca05bfde8fdad4a9b39ed14a881c800cc1dca2
    columns: {group: none}
    sizes: {train: 75750, validation: 25250}
    protocol: mieb
    main_score: top1_accuracy

  - name: GTSRB
    dataset: mteb/wds_gtsrb
    dataset_revision: a8f4bb6c8b6f76f4bdc548a7f2979057e546ab44
    columns: {class: cls, group: none}
    sizes: {train: 26640, test: 12630}
    protocol: mieb
    main_score: top1_accuracy
    published:
      - encoder: facebook/dinov2-small
        revision: ed25f3a
        score: 52.217
        source: embeddings-benchmark/results

  - name: Imagenet1k
    dataset: mteb/wds_imagenet1k
    dataset_revision: b54c9af96641d8a2cba5d1144629c724de94ef76
    columns: {class: cls, group: none}
    sizes: {train: 1281167, test: 50000}
    protocol: mieb
    main_score: top1_accuracy

  - name: MNIST
    dataset: mteb/mnist
    dataset_revision: cf6afcbae72cc3bb1fc07a9480fe0d8e0b615fcd
    columns: {group: none}
    sizes: {train: 60000, test: 10000}
    fingerprints:
      train: {image: 995967507d77-14e83ed5ce66, label: f823aa3b6e3f-e723fbda886a}
      test: {image: 2f98becd7adf-63d31598a03b, label: 4eda5151d6a0-a0ce4b3a0825}
    protocol: mieb
    main_score: top1_accuracy
    published:
      - encoder: facebook/dinov2-small
        revision: ed25f3a
        score: 86.582
        draws: [87.50, 82.59, 87.22, 87.99, 87.61]
        source: embeddings-benchmark/results
      - encoder: facebook/dinov2-base
        revision: f9e44c8
        score: 86.712
        source: embeddings-benchmark/results
      - encoder: google/siglip-base-patch16-224
        revision: 7fd15f0
        score: 95.424
        source: embeddings-benchmark/results

  - name: OxfordFlowersClassification
    dataset: mteb/oxford-flowers
    dataset_revision: df976877feae05654b0fcd8b394baff731b00652
    columns: {group: none}
    sizes: {train: 7169, test: 1020}
    protocol: mieb
    main_score: top1_accuracy

  - name: OxfordPets
    dataset: mteb/OxfordPets
    dataset_revision: 0aa151cd59d5b9bd21f78c2201b12d24f3c7fd4b
    columns: {group: none}
    sizes: {train: 3680, test: 3669}
    protocol: mieb
    main_score: top1_accuracy

  - name: PatchCamelyon
    dataset: mteb/wds_vtab-pcam
    dataset_revision: 6544d35f2235ed00e2ac8494c09ff107f8af353c
    columns: {class: cls, group: none}
    sizes: {train: 262144, test: 32768}
    protocol: mieb
    main_score: top1_accuracy

  - name: RESISC45
    dataset: mteb/resisc45
    dataset_revision: a5b7c0d47eb6544fb2ef0d380b9c105f3c6dc259
    columns: {group: none}
    sizes: {train: 18900, test: 6300}
    protocol: mieb
    main_score: top1_accuracy

  - name: StanfordCars
    dataset: mteb/StanfordCars
    dataset_revision: 6482538d737d7f5393f985596806453abbb67301
    columns: {group: none}
    sizes: {train: 8144, test: 8041}
    protocol: mieb
    main_score: top1_accuracy

  - name: STL10
    dataset: mteb/stl10
    dataset_revision: 2da456fe65204f88c2cb5e5ff17f85f442ef3eaa
    columns: {group: none}
    sizes: {train: 5000, test: 8000}
    protocol: mieb
    main_score: top1_accuracy
    published:
      - encoder: facebook/dinov2-small
        revision: ed25f3a
        score: 97.358
        source: embeddings-benchmark/results
      - encoder: facebook/dinov2-base
        revision: f9e44c8
        score: 97.725
        source: embeddings-benchmark/results
      - encoder: google/siglip-base-patch16-224
        revision: 7fd15f0
        score: 98.328
        source: embeddings-benchmark/results

  - name: SUN397
    dataset: mteb/sun397
    dataset_revision: c684cff33166060e2ae05525a5c4abdf5e6d7bce
    columns: {group: none}
    sizes: {train: 76127, test: 21750}
    protocol: mieb
    main_score: top1_accuracy

  - name: UCF101
    dataset: mteb/ucf101
    dataset_revision: e0618988874f6ffbf90af69fa6dccecb9be3deb3
    sizes: {train: 1786096, test: 697222}
    protocol: mieb
    main_score: top1_accuracy

  # Clustering

  - name: CIFAR10Clustering
    dataset: mteb/cifar10
    dataset_revision: 69a62dd171e24a133d193073e73fda4dbb823266
    columns: {group: none}
    sizes: {test: 10000}
    protocol: mieb-cluster
    main_score: nmi
    published:
      - encoder: facebook/dinov2-small
        revision: ed25f3a
        score: 79.246
        source: embeddings-benchmark/results
      - encoder: google/siglip-base-patch16-224
        revision: 7fd15f0
        score: 76.11
        source: embeddings-benchmark/results

  - name: CIFAR100Clustering
    dataset: mteb/cifar100
    dataset_revision: ac5511f885f65fb75d31a9d8810a8440913f7721
    columns: {class: fine_label, group: none}
    sizes: {test: 10000}
    protocol: mieb-cluster
    main_score: nmi

  - name: ImageNetDog15Clustering
    dataset: mteb/imagenet-dog-15
    dataset_revision: 16b4f3ff0eba385e23756afc3fdefc460a5c3444
    columns: {group: none}
    sizes: {test: 1076}
    protocol: mieb-cluster
    main_score: nmi

  - name: ImageNet10Clustering
    dataset: mteb/imagenet-10
    dataset_revision: 6ee8458695d029cc225d046deb33342dfca9d4ce
    columns: {group: none}
    sizes: {test: 13000}
    protocol: mieb-cluster
    main_score: nmi

  - name: TinyImageNetClustering
    dataset: mteb/tiny-imagenet
    dataset_revision: 457fac0affd1f4a93fbc4ebacee94718f209b41f
    columns: {group: none}
    sizes: {validation: 10000}
    protocol: mieb-cluster
    main_score: nmi

  # Zero-shot classification. MIEB ends each name from a file with a line break, which a tokenizer reads as a space.

  - name: BirdsnapZeroShot
    dataset: mteb/birdsnap
    dataset_revision: fd23015508be94f0b5b59d61630e4ea2536509e4
    columns: {class: common, group: none}
    sizes: {test: 1851}
    protocol: zero-shot
    templates: ["a photo of a {}, a type of bird."]
    raw_names: true
    main_score: top1_accuracy

  - name: Caltech101ZeroShot
    dataset: mteb/Caltech101
    dataset_revision: 011e51e5fb01f0c820824734edb7a539ab8e6650
    columns: {group: none}
    sizes: {test: 6084}
    protocol: zero-shot
    templates: ["a photo of a {}."]
    raw_names: true
    main_score: top1_accuracy

  - name: CIFAR10ZeroShot
    dataset: mteb/cifar10
    dataset_revision: 69a62dd171e24a133d193073e73fda4dbb823266
    columns: {group: none}
    sizes: {test: 10000}
    protocol: zero-shot
    templates: ["a photo of a {}."]
    raw_names: true
    main_score: top1_accuracy
    published:
      - encoder: google/siglip-base-patch16-224
        revision: 7fd15f0
        score: 92.57
        source: embeddings-benchmark/results

  - name: CIFAR100ZeroShot
    dataset: mteb/cifar100
    dataset_revision: ac5511f885f65fb75d31a9d8810a8440913f7721
    columns: {class: fine_label, group: none}
    sizes: {test: 10000}
    protocol: zero-shot
    templates: ["a photo of a {}."]
    raw_names: true
    main_score: top1_accuracy

  - name: CLEVRZeroShot
    dataset: mteb/wds_vtab-clevr_closest_object_distance
    dataset_revision: d2777bb7428d8d74d951b57de0bc2ca5408c4fd4
    columns: {class: cls, group: none}
    sizes: {test: 15000}
    protocol: zero-shot
    templates: ["{}"]
    class_names: [very nearby shapes., nearby shapes., near shapes., shapes., distant shapes., very distant shapes.]
    main_score: top1_accuracy

  - name: CLEVRCountZeroShot
    dataset: mteb/wds_vtab-clevr_count_all
    dataset_revision: 2e31935f1deb7d22306d3bcb02b76c7cd87a10b3
    columns: {class: cls, group: none}
    sizes: {test: 15000}
    protocol: zero-shot
    templates: ["a picture of {} objects"]
    class_names: [three, four, five, six, seven, eight, nine, ten]
    main_score: top1_accuracy

  - name: Country211ZeroShot
    dataset: mteb/wds_country211
    dataset_revision: c3875324cab4803fa6d3afcd5947a97c84fad4c6
    columns: {class: cls, group: none}
    sizes: {test: 21100}
    protocol: zero-shot
    templates: ["a photo showing the country of {} ."]
    class_names: mieb/country211_classes.txt
    main_score: top1_accuracy

  - name: DTDZeroShot
    dataset: mteb/dtd
    dataset_revision: 96726183040de9e64a590d08eaac8de940dfcbdf
    columns: {group: none}
    sizes: {test: 1880}
    protocol: zero-shot
    templates: ["a photo of {} texture."]
    raw_names: true
    main_score: top1_accuracy

  - name: EuroSATZeroShot
    dataset: mteb/eurosat-rgb
    dataset_revision: da02b77448e750b3b034e0b5da008167b9706571
    columns: {group: none}
    sizes: {test: 5400}
    protocol: zero-shot
    templates: ["a centered satellite photo of {}."]
    class_names:
      - annual crop land
      - forest land
      - brushland or shrubland
      - highway or road
      - industrial land
      - pasture land
      - permanent crop land
      - residential land
      - river
      - sea or lake
    main_score: top1_accuracy

  - name: FER2013ZeroShot
    dataset: mteb/wds_fer2013
    dataset_revision: d9cabab388cb32bc071a1601ef68cb2f70ca0ba7
    columns: {class: cls, group: none}
    sizes: {test: 7178}
    protocol: zero-shot
    templates: ["a photo of a {} looking face."]
    class_names: [angry, disgust, fear, happy, neutral, sad, surprise]
    main_score: top1_accuracy

  - name: FGVCAircraftZeroShot
    dataset: mteb/FGVCAircraftZeroShot
    dataset_revision: 2d33d00400099b87bfec8b04f2876fb10ca07487
    columns: {class: variant, group: none}
    sizes: {test: 3333}
    protocol: zero-shot
    templates: ["a photo of a {}, a type of aircraft."]
    raw_names: true
    main_score: top1_accuracy

  - name: Food101ZeroShot
    dataset: mteb/food101
    dataset_revision: 7cca05bfde8fdad4a9b39ed14a881c800cc1dca2
    columns: {group: none}
    sizes: {validation: 25250}
    protocol: zero-shot
    templates: ["a photo of {}, a type of food."]
    raw_names: true
    main_score: top1_accuracy

  - name: GTSRBZeroShot
    dataset: mteb/wds_gtsrb
    dataset_revision: a8f4bb6c8b6f76f4bdc548a7f2979057e546ab44
    columns: {class: cls, group: none}
    sizes: {test: 12630}
    protocol: zero-shot
    templates: ["a close up photo of a '{} ' traffic sign."]
    class_names: mieb/gtsrb_classes.txt
    main_score: top1_accuracy

  - name: Imagenet1kZeroShot
    dataset: mteb/wds_imagenet1k
    dataset_revision: b54c9af96641d8a2cba5d1144629c724de94ef76
    columns: {class: cls, group: none}
    sizes: {test: 50000}
    protocol: zero-shot
    templates: ["a photo of {} ."]
    class_names: mieb/imagenet_classes.txt
    main_score: top1_accuracy

  - name: MNISTZeroShot
    dataset: mteb/mnist
    dataset_revision: cf6afcbae72cc3bb1fc07a9480fe0d8e0b615fcd
    columns: {group: none}
    sizes: {test: 10000}
    fingerprints:
      test: {image: 2f98becd7adf-63d31598a03b, label: 4eda5151d6a0-a0ce4b3a0825}
    protocol: zero-shot
    templates: ["a photo of the number: '{}'."]
    raw_names: true
    main_score: top1_accuracy
    published:
      - encoder: google/siglip-base-patch16-224
        revision: 7fd15f0
        score: 83.58
        source: embeddings-benchmark/results

  - name: OxfordPetsZeroShot
    dataset: mteb/OxfordPets
    dataset_revision: 557b480fae8d69247be74d9503b378a09425096f
    columns: {group: none}
    sizes: {test: 3669}
    protocol: zero-shot
    templates: ["a photo of a {}, a type of pet."]
    raw_names: true
    main_score: top1_accuracy

  - name: PatchCamelyonZeroShot
    dataset: mteb/wds_vtab-pcam
    dataset_revision: 6544d35f2235ed00e2ac8494c09ff107f8af353c
    columns: {class: cls, group: none}
    sizes: {test: 32768}
    protocol: zero-shot
    templates: ["histopathology image of {}"]
    class_names: [lymph node, lymph node containing metastatic tumor tissue]
    main_score: top1_accuracy

  - name: RenderedSST2
    dataset: mteb/wds_renderedsst2
    dataset_revision: c10537bc389e9741a27f7b14767bd42f2b77476b
    columns: {class: cls, group: none}
    sizes: {test: 1821}
    protocol: zero-shot
    templates: ["{}"]
    class_names: [a negative review of a movie, a positive review of a movie]
    main_score: top1_accuracy

  - name: RESISC45ZeroShot
    dataset: mteb/resisc45
    dataset_revision: a5b7c0d47eb6544fb2ef0d380b9c105f3c6dc259
    columns: {group: none}
    sizes: {test: 6300}
    protocol: zero-shot
    templates: ["satellite imagery of {}."]
    raw_names: true
    main_score: top1_accuracy

  - name: StanfordCarsZeroShot
    dataset: mteb/StanfordCars
    dataset_revision: 09ffe9bc7864d3f1e851529e5c4b7e05601a04fb
    columns: {group: none}
    sizes: {test: 8041}
    protocol: zero-shot
    templates: ["a photo of a {}."]
    raw_names: true
    main_score: top1_accuracy

  - name: STL10ZeroShot
    dataset: mteb/stl10
    dataset_revision: 2da456fe65204f88c2cb5e5ff17f85f442ef3eaa
    columns: {group: none}
    sizes: {test: 8000}
    protocol: zero-shot
    templates: ["a photo of a {}."]
    raw_names: true
    main_score: top1_accuracy
    published:
      - encoder: google/siglip-base-patch16-224
        revision: 7fd15f0
        score: 98.225
        source: embeddings-benchmark/results

  - name: SUN397ZeroShot
    dataset: mteb/sun397
    dataset_revision: c684cff33166060e2ae05525a5c4abdf5e6d7bce
    columns: {group: none}
    sizes: {test: 21750}
    protocol: zero-shot
    templates: ["a photo of a {}."]
    main_score: top1_accuracy

  - name: UCF101ZeroShot
    dataset: mteb/ucf101
    dataset_revision: e0618988874f6ffbf90af69fa6dccecb9be3deb3
    sizes: {test: 697222}
    protocol: zero-shot
    templates: ["a photo of {}"]
    raw_names: true
    main_score: top1_accuracy
