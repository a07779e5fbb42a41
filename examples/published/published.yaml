# Published models, for nightly runs. See docs/guide/published-models.md.
version: 1

options:
  hub: {default: "https://huggingface.co", env: HF_ENDPOINT}
  # Your own copies of labelled data, by absolute path. A test skips without its data.
  mnist: {env: MNIST_DIR}           # a folder with mnist-8.onnx and the two t10k-*-ubyte.gz files
  sst2: {env: SST2_FILE}            # the SST-2 dev set, as a table with a column `label`
  sst2_column: text_a               # GLUE's copy calls it `sentence`
  imagenet: {env: IMAGENET_DIR}     # a folder of pictures, with `file class` lines in labels.txt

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

models:
  zoo_mnist: $mnist/mnist-8.onnx
  zoo_mnist_int8:
    quantize: {model: zoo_mnist, calibration: mnist_test}
  distilbert: $distilbert_export/distilbert.onnx
  distilbert_int8:
    quantize: {model: distilbert, method: dynamic, per_channel: true}
  resnet50: $resnet50_export/resnet50.onnx
  resnet50_int8:
    quantize: {model: resnet50, calibration: imagenet_pictures, per_channel: true}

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

overrides:
  - match: published_mnist
    when: not mnist
    set: {skip: "needs the MNIST test set and mnist-8.onnx: -D mnist=FOLDER"}
  - match: published_distilbert
    when: not sst2
    set: {skip: "needs your copy of the SST-2 dev set: -D sst2=FILE"}
  - match: published_resnet50
    when: not imagenet
    set: {skip: "needs ImageNet pictures with a labels.txt: -D imagenet=FOLDER"}
