# PaddlePaddle's quantization tests of January 2021. See README.md.
version: 1

options:
  with_mkldnn: true
  with_scripts: true   # they need Paddle, and this file beside them
  mirror: http://paddle-inference-dist.bj.bcebos.com/int8
  qat: $mirror/QAT_models
  cpu_threads: 4
  image_shape: [3, 224, 224]
  ernie_ops: fc,reshape2,transpose2,matmul,elementwise_add

defaults:
  - set: {timeout: 120}
  - {when: windows, set: {timeout: 150}}
  - {when: macos, set: {timeout: 20}}

assets:
  imagenet: {url: $mirror/imagenet_val_100_tail.tar.gz, md5: b6e05365252f12f75e7daf3fcbc62e96}
  ernie_data: {url: $mirror/Ernie_dataset.tar.gz, md5: e650ce0cbc1fadbed5cc2c01d4e734dc}
  resnet50_fp32: {url: $mirror/resnet50_int8_model.tar.gz, md5: 4a5194524823d9b76da6e738e1367881}
  mobilenetv1_fp32: {url: $mirror/mobilenetv1_int8_model.tar.gz, md5: 13892b0716d26443a8cdea15b3c6438b}
  ernie_fp32: {url: $qat/fp32/ernie_fp32_model.tar.gz, md5: 114f38804a3ef8c45e7259e68bbd838b}
  resnet50_quant: {url: $qat/ResNet50_qat_model.tar.gz, md5: ff89b934ab961c3a4a844193ece2e8a7}
  resnet101_quant: {url: $qat/ResNet101_qat_model.tar.gz, md5: 95c6d01e3aeba31c13efb2ba8057d558}
  googlenet_quant: {url: $qat/GoogleNet_qat_model.tar.gz, md5: 1d4a7383baa63e7d1c423e8db2b791d5}
  mobilenetv1_quant: {url: $qat/MobileNetV1_qat_model.tar.gz, md5: 3b774d94a9fcbb604d09bdb731fc1162}
  mobilenetv2_quant: {url: $qat/MobileNetV2_qat_model.tar.gz, md5: 758a99d9225d8b73e1a8765883f96cdd}
  vgg16_quant: {url: $qat/VGG16_qat_model.tar.gz, md5: c37e63ca82a102f47be266f8068b0b55}
  vgg19_quant: {url: $qat/VGG19_qat_model.tar.gz, md5: 62bcd4b6c3ca2af67e8251d1c96ea18f}
  resnet50_quant2: {url: $qat/ResNet50_qat_perf.tar.gz, md5: e87309457e8c462a579340607f064d66}
  resnet50_range: {url: $qat/ResNet50_qat_range.tar.gz, md5: 2fdc8a139f041c0d270abec826b2d304}
  resnet50_channelwise: {url: $qat/ResNet50_qat_channelwise.tar.gz, md5: 887a1b1b0e9a4efd10f263a43764db26}
  mobilenetv1_quant2: {url: $qat/MobileNet_qat_perf.tar.gz, md5: 7f626e453db2d56fed6c2538621ffacf}
  ernie_quant2: {url: $qat/ernie_qat.tar.gz, md5: f7cdf4720755ecf66efbc8044e9922d9}
  gru_quant2: {url: $qat/GRU_quant_acc.tar.gz, md5: cf207f8076dcfb8b74d8b6bdddf9090c}

datasets:
  imagenet: {format: image_bin, path: $imagenet/data.bin, shape: $image_shape}
  xnli: {format: tensor_lines, path: $ernie_data/Ernie_dataset/1.8w.bs1, labels: $ernie_data/Ernie_dataset/label.xnli.dev}

models:
  resnet50_perf: $resnet50_quant2/ResNet50_qat_perf/float
  ernie_qat: $ernie_quant2/Ernie_qat/float

templates:
  mkldnn: {when: linux and with_mkldnn}
  comparison: {extends: mkldnn, threads: $cpu_threads, batch_num: 2, acc_diff_threshold: 0.1}
  with_fp32: {extends: comparison, batch_size: 10, min_accuracy: 0.5, fp32_diff_threshold: 0.5}   # Paddle has no gate against fp32

tests:
  test_quant_int8_${model}_mkldnn:
    kind: quant
    extends: comparison
    matrix: {model: [resnet50, resnet101, googlenet, mobilenetv1, mobilenetv2, vgg16, vgg19]}
    quant_model: ${${model}_quant}/model
    dataset: imagenet
    batch_size: 25
    min_accuracy: 0
  test_quant2_int8_${id}_mkldnn:
    kind: quant2
    extends: with_fp32
    matrix:
      model:
        - {id: resnet50, quant: resnet50_perf, fp32: $resnet50_fp32}
        - {id: resnet50_range, quant: $resnet50_range/ResNet50_qat_range, fp32: $resnet50_fp32}
        - {id: resnet50_channelwise, quant: $resnet50_channelwise/ResNet50_qat_channelwise, fp32: $resnet50_fp32}
        - {id: mobilenetv1, quant: $mobilenetv1_quant2/MobileNet_qat_perf/float, fp32: $mobilenetv1_fp32}
    quant_model: $quant
    fp32_model: $fp32/model
    dataset: imagenet
  test_quant2_int8_ernie_mkldnn:
    {kind: nlp, extends: with_fp32, quant_model: ernie_qat, fp32_model: $ernie_fp32/ernie_fp32_model, dataset: xnli, ops_to_quantize: $ernie_ops}
  save_quant2_model_resnet50: {kind: save, extends: mkldnn, quant_model: resnet50_perf}
  save_quant2_model_ernie: {kind: save, extends: mkldnn, quant_model: ernie_qat, ops_to_quantize: $ernie_ops}
  convert_model2dot_ernie: {kind: dot, extends: mkldnn, model: ernie_qat, format: pdf}
  save_quant2_model_gru:   # onnxruntime has no int8 GRU
    extends: mkldnn
    when: with_scripts
    script: save_quant_model.py
    args: [--quant_model_path, $gru_quant2/GRU_quant_acc, --int8_model_save_path, $out/GRU_quant2_int8, --ops_to_quantize, multi_gru]
  test_$name:
    matrix: {name: [graph, imperative_out_scale, imperative_qat, imperative_qat_channelwise, imperative_qat_user_defined,
      imperative_skip_op, moving_average_abs_max_scale_op, quant2_int8_mkldnn_pass, quantization_mkldnn_pass, quantization_pass,
      quantization_scale_pass, user_defined_quantization, weight_quantization_mobilenetv1, post_training_quantization_lstm_model,
      post_training_quantization_mnist, post_training_quantization_mobilenetv1, post_training_quantization_resnet50]}
    script: test_$name.py
    when: with_scripts

overrides:
  - {match: [test_post_training_*, test_weight_quantization_*], set: {when: not windows}}
  - match: [test_quant_int8_resnet101_mkldnn, test_quant_int8_vgg*_mkldnn]
    set: {skip: commented out in Paddle's CMake}
  - match: [test_graph, test_quantization_pass, test_user_defined_quantization, test_imperative_qat,
            test_imperative_qat_channelwise, test_imperative_out_scale, test_weight_quantization_mobilenetv1,
            test_post_training_quantization_lstm_model, test_post_training_quantization_mnist]
    set: {timeout: 120}
  - match: [test_post_training_quantization_mobilenetv1, test_post_training_quantization_resnet50]
    set: {timeout: 400, labels: [RUN_TYPE=NIGHTLY]}
