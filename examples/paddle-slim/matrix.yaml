# PaddlePaddle's quantization tests of January 2021. This file belongs beside their scripts: see README.md.
version: 1

options:
  with_mkldnn: true
  mirror: http://paddle-inference-dist.bj.bcebos.com/int8
  qat: $mirror/QAT_models
  cpu_threads: 4
  ernie_ops: fc,reshape2,transpose2,matmul,elementwise_add
  unregistered: [test_mkldnn_int8_quantization_strategy, test_auto_pruning, test_filter_pruning]
  not_on_windows: [test_light_nas, test_weight_quantization_mobilenetv1, test_post_training_quantization_mnist,
    test_post_training_quantization_lstm_model, test_post_training_quantization_mobilenetv1, test_post_training_quantization_resnet50]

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

templates:
  mkldnn: {when: linux and with_mkldnn}
  comparison: {extends: mkldnn, env: {FLAGS_OMP_NUM_THREADS: $cpu_threads, OMP_NUM_THREADS: $cpu_threads, FLAGS_use_mkldnn: true}}

tests:
  test_quant_int8_${model}_mkldnn:
    extends: comparison
    matrix: {model: [resnet50, resnet101, googlenet, mobilenetv1, mobilenetv2, vgg16, vgg19]}
    script: quant_int8_image_classification_comparison.py
    args: [--quant_model, "${${model}_quant}/model", --infer_data, $imagenet/data.bin,
           --batch_size, 25, --batch_num, 2, --acc_diff_threshold, 0.1]
  test_quant2_int8_${id}_mkldnn:
    extends: comparison
    matrix:
      model:
        - {id: resnet50, quant: $resnet50_quant2/ResNet50_qat_perf/float, fp32: $resnet50_fp32}
        - {id: resnet50_range, quant: $resnet50_range/ResNet50_qat_range, fp32: $resnet50_fp32}
        - {id: resnet50_channelwise, quant: $resnet50_channelwise/ResNet50_qat_channelwise, fp32: $resnet50_fp32}
        - {id: mobilenetv1, quant: $mobilenetv1_quant2/MobileNet_qat_perf/float, fp32: $mobilenetv1_fp32}
    script: quant2_int8_image_classification_comparison.py
    args: [--quant_model, $quant, --fp32_model, $fp32/model, --infer_data, $imagenet/data.bin,
           --batch_size, 10, --batch_num, 2, --acc_diff_threshold, 0.1]
  test_quant2_int8_ernie_mkldnn:
    extends: comparison
    script: quant2_int8_nlp_comparison.py
    args: [--quant_model, $ernie_quant2/Ernie_qat/float, --fp32_model, $ernie_fp32/ernie_fp32_model,
           --infer_data, $ernie_data/Ernie_dataset/1.8w.bs1, --labels, $ernie_data/Ernie_dataset/label.xnli.dev,
           --batch_size, 10, --batch_num, 2, --acc_diff_threshold, 0.1, --ops_to_quantize, $ernie_ops]
  save_quant2_model_$id:
    extends: mkldnn
    matrix:
      model:
        - {id: resnet50, quant: $resnet50_quant2/ResNet50_qat_perf/float, saved: ResNet50, more: [--debug]}
        - {id: ernie, quant: $ernie_quant2/Ernie_qat/float, saved: Ernie, more: [--ops_to_quantize, $ernie_ops]}
        - {id: gru, quant: $gru_quant2/GRU_quant_acc, saved: GRU, more: [--ops_to_quantize, multi_gru]}
    script: save_quant_model.py
    args: [--quant_model_path, $quant, --int8_model_save_path, "$out/${saved}_quant2_int8", $more]
  convert_model2dot_ernie:
    extends: mkldnn
    script: convert_model2dot.py
    args: [--model_path, $ernie_quant2/Ernie_qat/float, --save_graph_dir, $out/Ernie_quant2_int8_dot_file,
           --save_graph_name, Ernie_quant2_int8]
  $stem:
    discover: test_*.py
    script: $file
    when: stem not in unregistered and not (windows and stem in not_on_windows)

overrides:
  - match: [test_quant_int8_resnet101_mkldnn, test_quant_int8_vgg*_mkldnn]
    set: {skip: commented out in Paddle's CMake}
  - match: [test_graph, test_quantization_pass, test_user_defined_quantization, test_imperative_qat,
            test_imperative_qat_channelwise, test_imperative_out_scale, test_weight_quantization_mobilenetv1,
            test_post_training_quantization_lstm_model, test_post_training_quantization_mnist]
    set: {timeout: 120}
  - match: [test_post_training_quantization_mobilenetv1, test_post_training_quantization_resnet50]
    set: {timeout: 400, labels: [RUN_TYPE=NIGHTLY]}
