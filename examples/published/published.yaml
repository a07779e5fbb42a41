# Published models, for nightly runs. See docs/guide/published-models.md.
version: 1

options:
  hub: {default: "https://huggingface.co", env: HF_ENDPOINT}
  # Your own copies of labelled data, by absolute path. A test skips without its data.
  mnist: {env: MNIST_DIR}           # a folder with mnist-8.onnx and the two t10k-*-ubyte.gz files
  sst2: {env: SST2_FILE}            # the SST-2 dev set, as a table with a column `label`
  sst2_column: text_a               # GLUE's copy calls it `sentence`
  imagenet: {env: IMAGENET_DIR}     # a folder of pictures, with `file class` lines in labels.txt
  stsb: {env: STSB_FILE}            # the STS benchmark's test split: two sentences and a score, no header
  wikitext: {env: WIKITEXT_FILE}    # WikiText-2's test split
  wikigold: {env: WIKIGOLD_FILE}    # wikigold.conll.txt
  coco: {env: COCO_DIR}             # a folder with images/ and instances.json
  export_python: {env: EXPORT_PYTHON}   # of an environment with optimum-onnx and timm

  minilm_repo: $hub/Xenova/all-MiniLM-L6-v2/resolve/751bff37182d3f1213fa05d7196b954e230abad9
  distilbert_repo: $hub/distilbert/distilbert-base-uncased-finetuned-sst-2-english/resolve/714eb0fa89d2f80546fda750413ed43d93601a13
  resnet50_repo: $hub/microsoft/resnet-50/resolve/34c2154c194f829b11125337b98c8f5f9965ff19

opt_in: [nightly]

assets:
  minilm_files:
    files:
      model.onnx:
        url: $minilm_repo/onnx/model.onnx
        sha256: 759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e
      model_quantized.onnx:
        url: $minilm_repo/onnx/model_quantized.onnx
        sha256: afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1
      tokenizer.json:
        url: $minilm_repo/tokenizer.json
        sha256: da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0

  distilbert_vocabulary:
    url: $distilbert_repo/vocab.txt
    sha256: 07eced375cec144d27c900241f3e339478dec958f92fddbc551f295c992038a3
  distilbert_weights:
    url: $distilbert_repo/model.safetensors
    sha256: 7c3919835e442510166d267fe7cbe847e0c51cd26d9ba07b89a57b952b49b8aa
  distilbert_export:
    command: [$python, $root/export_distilbert.py, $distilbert_weights, $out/distilbert.onnx]
    inputs: [onnx_export.py]

  resnet50_weights:
    url: $resnet50_repo/model.safetensors
    sha256: 9c6061af1f450bb0847e529fd742aa5066017be379c71bbf5546b198e5b13a1e
  resnet50_export:
    command: [$python, $root/export_resnet.py, $resnet50_weights, $out/resnet50.onnx]
    inputs: [onnx_export.py]

  distilgpt2_export:
    command: [$export_python, $root/export_with_optimum.py, distilbert/distilgpt2,
              2290a62682d06624634c1f46a6ad5be0f47f38aa, text-generation-with-past, $out]
  ner_export:
    command: [$export_python, $root/export_with_optimum.py, dslim/bert-base-NER,
              d1a3e8f13f8c3566299d95fcfc9a8d2382a9affc, token-classification, $out]
  detr_export:
    command: [$export_python, $root/export_with_optimum.py, facebook/detr-resnet-50,
              1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b, object-detection, $out]

datasets:
  sentences: {format: text, path: sentences.tsv, tokenizer: $minilm_files/tokenizer.json}
  mnist_test:
    format: idx
    path: $mnist/t10k-images-idx3-ubyte.gz
    labels: $mnist/t10k-labels-idx1-ubyte.gz
    scale: 255
  sst2_dev: {format: text, path: $sst2, text: $sst2_column, label: label, tokenizer: $distilbert_vocabulary}
  imagenet_pictures:
    format: images
    path: $imagenet
    labels: $imagenet/labels.txt
    resize: 256
    crop: 224
    interpolation: bicubic
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
  stsb_pairs:
    format: text
    path: $stsb
    columns: [a, b, score]
    text: [a, b]
    label: score
    tokenizer: $minilm_files/tokenizer.json
  wikitext_windows: {format: corpus, path: $wikitext, tokenizer: $distilgpt2_export/tokenizer.json, window: 512}
  wikigold_sentences:
    format: conll
    path: $wikigold
    tokenizer: $ner_export/tokenizer.json
    classes: [O, B-MISC, I-MISC, B-PER, I-PER, B-ORG, I-ORG, B-LOC, I-LOC]
  coco_pictures:
    format: coco
    path: $coco/images
    labels: $coco/instances.json
    resize: 800
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]

models:
  zoo_mnist: $mnist/mnist-8.onnx
  zoo_mnist_int8:
    quantize: {model: zoo_mnist, calibration: mnist_test, warmup_batch_size: 100}
  distilbert: $distilbert_export/distilbert.onnx
  distilbert_int8:
    quantize: {model: distilbert, method: dynamic, per_channel: true}
  resnet50: $resnet50_export/resnet50.onnx
  resnet50_int8:
    quantize: {model: resnet50, calibration: imagenet_pictures, warmup_batch_size: 100, per_channel: true}
  distilgpt2: $distilgpt2_export/model.onnx
  distilgpt2_int8:
    quantize: {model: distilgpt2, method: weights, weight_type: int8}
  ner: $ner_export/model.onnx
  ner_int8:
    quantize: {model: ner, method: dynamic, per_channel: true}
  detr: $detr_export/model.onnx
  detr_int8:
    quantize: {model: detr, method: weights, weight_type: int8, ops_to_quantize: [MatMul]}

templates:
  published: {labels: [nightly], timeout: 20m}

tests:
  published_minilm:
    extends: published
    kind: nlp
    fp32_model: $minilm_files/model.onnx
    quant_model: $minilm_files/model_quantized.onnx
    dataset: sentences
    min_cosine: 0.97

  published_mnist:
    extends: published
    kind: quant2
    fp32_model: zoo_mnist
    quant_model: zoo_mnist_int8
    dataset: mnist_test
    expect_accuracy: 0.989          # the model zoo gives an error of 1.1%
    acc_diff_threshold: 0.002

  published_distilbert:
    extends: published
    kind: nlp
    fp32_model: distilbert
    quant_model: distilbert_int8
    dataset: sst2_dev
    expect_accuracy: 0.91055        # from its model card
    acc_diff_threshold: 0.015

  published_resnet50:
    extends: published
    kind: quant2
    fp32_model: resnet50
    quant_model: resnet50_int8
    dataset: imagenet_pictures
    batch_size: 10
    min_accuracy: 0.7
    acc_diff_threshold: 0.03

  published_minilm_stsb:
    extends: published
    kind: nlp
    fp32_model: $minilm_files/model.onnx
    quant_model: $minilm_files/model_quantized.onnx
    dataset: stsb_pairs
    task: similarity
    gates:
      spearman: {max_loss: 0.005, expect: 0.8203}   # as published

  published_distilgpt2:
    extends: published
    kind: nlp
    fp32_model: distilgpt2
    quant_model: distilgpt2_int8
    dataset: wikitext_windows
    batch_num: 8
    task: language_model
    gates:
      perplexity: {max_loss: 3%, expect: 45.08}
      kl: {max: 0.05}

  published_ner:
    extends: published
    kind: nlp
    fp32_model: ner
    quant_model: ner_int8
    dataset: wikigold_sentences
    batch_num: 300
    task: tagging
    gates:
      f1: {max_loss: 0.02, expect: 0.7278}

  published_detr:
    extends: published
    kind: quant2
    fp32_model: detr
    quant_model: detr_int8
    dataset: coco_pictures
    task: detection
    gates:
      map: {max_loss: 0.03}
      agreement: {min: 0.9}

overrides:
  - match: published_minilm_stsb
    when: not stsb
    set: {skip: "needs the STS benchmark's test split: -D stsb=FILE"}
  - match: published_distilgpt2
    when: not (wikitext and export_python)
    set: {skip: "needs WikiText-2 and optimum: -D wikitext=FILE -D export_python=PYTHON"}
  - match: published_ner
    when: not (wikigold and export_python)
    set: {skip: "needs WikiGold and optimum: -D wikigold=FILE -D export_python=PYTHON"}
  - match: published_detr
    when: not (coco and export_python)
    set: {skip: "needs COCO pictures and optimum: -D coco=FOLDER -D export_python=PYTHON"}
  - match: published_mnist
    when: not mnist
    set: {skip: "needs the MNIST test set and mnist-8.onnx: -D mnist=FOLDER"}
  - match: published_distilbert
    when: not sst2
    set: {skip: "needs your copy of the SST-2 dev set: -D sst2=FILE"}
  - match: published_resnet50
    when: not imagenet
    set: {skip: "needs ImageNet pictures with a labels.txt: -D imagenet=FOLDER"}
