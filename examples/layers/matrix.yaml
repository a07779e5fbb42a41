# Single layers on onnxruntime, against ONNX's reference evaluator. Every shape runs at its own batch
# size and at 1. The output sizes are declared, and a graph whose sizes do not add up is an error.
version: 1

options:
  provider: CPUExecutionProvider

defaults: {timeout: 60}

templates:
  layer:
    kind: parity
    backend: $provider
    reference: onnx
    iterations: 3
    max_relative_error: 1e-4

tests:
  fc:
    extends: layer
    matrix:
      shape:
        - {id: 2x1x1-3,      n: 2,  c: 2,  h: 1,  w: 1,  k: 2,     m: 3}
        - {id: 7x1x1-19,     n: 3,  c: 7,  h: 1,  w: 1,  k: 7,     m: 19}
        - {id: 16x13x13-32,  n: 8,  c: 16, h: 13, w: 13, k: 2704,  m: 32}
        - {id: 12x13x11-18,  n: 4,  c: 12, h: 13, w: 11, k: 1716,  m: 18}
        - {id: 64x16x16-32,  n: 2,  c: 64, h: 16, w: 16, k: 16384, m: 32}
        - {id: 3x16x16-6,    n: 15, c: 3,  h: 16, w: 16, k: 768,   m: 6}
      with_bias: &with_bias
        - {id: bias, bias: ", b"}
        - {id: no_bias, bias: ""}
      batch: &batch
        - {id: batch, rows: $n}
        - {id: single, rows: 1}
    graph: |
      fc (float[$rows,$c,$h,$w] x, float[$k,$m] w, float[$m] b) => (float[$rows,$m] y) {
        flat = Flatten(x)
        y = Gemm(flat, w $bias)
      }

  conv:
    extends: layer
    # c channels in, m out, g groups; a filter sees cg = c / g channels. Pads are for both sides.
    matrix:
      shape:
        - {id: 3x32x32-16,     n: 2,  c: 3,  m: 16, g: 1, cg: 3,  size: "32,32", to: "32,32", kernel: "3,3", pads: "1,1", strides: "1,1", dilations: "1,1"}
        - {id: 8x16x16-8,      n: 2,  c: 8,  m: 8,  g: 1, cg: 8,  size: "16,16", to: "16,16", kernel: "3,3", pads: "1,1", strides: "1,1", dilations: "1,1"}
        - {id: 16x32x32-3,     n: 3,  c: 16, m: 3,  g: 1, cg: 16, size: "32,32", to: "32,32", kernel: "3,3", pads: "1,1", strides: "1,1", dilations: "1,1"}
        - {id: 16x18x18-32,    n: 8,  c: 16, m: 32, g: 1, cg: 16, size: "18,18", to: "18,18", kernel: "3,3", pads: "1,1", strides: "1,1", dilations: "1,1"}
        - {id: 1x42x31-32,     n: 16, c: 1,  m: 32, g: 1, cg: 1,  size: "42,31", to: "23,11", kernel: "4,5", pads: "3,2", strides: "2,3", dilations: "1,1"}
        - {id: 8x16x16-8-s2,   n: 2,  c: 8,  m: 8,  g: 1, cg: 8,  size: "16,16", to: "8,8",   kernel: "3,3", pads: "1,1", strides: "2,2", dilations: "1,1"}
        - {id: 8x13x13-8-s2,   n: 3,  c: 8,  m: 8,  g: 1, cg: 8,  size: "13,13", to: "7,7",   kernel: "3,3", pads: "1,1", strides: "2,2", dilations: "1,1"}
        - {id: 4x5x5-8-g2,     n: 2,  c: 4,  m: 8,  g: 2, cg: 2,  size: "5,5",   to: "5,5",   kernel: "3,3", pads: "1,1", strides: "1,1", dilations: "1,1"}
        - {id: 3x5x5-3-g3,     n: 2,  c: 3,  m: 3,  g: 3, cg: 1,  size: "5,5",   to: "5,5",   kernel: "3,3", pads: "1,1", strides: "1,1", dilations: "1,1"}
        - {id: 16x3x3-16-g4,   n: 4,  c: 16, m: 16, g: 4, cg: 4,  size: "3,3",   to: "3,3",   kernel: "3,3", pads: "1,1", strides: "1,1", dilations: "1,1"}
        - {id: dilated,        n: 2,  c: 8,  m: 16, g: 1, cg: 8,  size: "16,16", to: "16,16", kernel: "3,3", pads: "2,2", strides: "1,1", dilations: "2,2"}
        - {id: dilated-s2-g2,  n: 3,  c: 4,  m: 6,  g: 2, cg: 2,  size: "17,14", to: "8,6",   kernel: "3,2", pads: "1,0", strides: "2,2", dilations: "2,3"}
      with_bias: *with_bias
      batch: *batch
    graph: |
      conv (float[$rows,$c,$size] x, float[$m,$cg,$kernel] w, float[$m] b) => (float[$rows,$m,$to] y) {
        y = Conv<group=$g, pads=[$pads,$pads], strides=[$strides], dilations=[$dilations]>(x, w $bias)
      }

  pool:
    extends: layer
    matrix:
      shape:
        - {id: 1x4x4,    n: 2,  c: 1,  size: 4,  to: 2,  kernel: 3, pad: 0, stride: 2, dilation: 1}
        - {id: 8x16x16,  n: 10, c: 8,  size: 16, to: 8,  kernel: 2, pad: 0, stride: 2, dilation: 1}
        - {id: 2x5x5-k3, n: 4,  c: 2,  size: 5,  to: 3,  kernel: 3, pad: 1, stride: 2, dilation: 1}
        - {id: 16x56x56, n: 8,  c: 16, size: 56, to: 28, kernel: 3, pad: 0, stride: 2, dilation: 1}
        - {id: 16x14x14, n: 8,  c: 16, size: 14, to: 7,  kernel: 3, pad: 0, stride: 2, dilation: 1}
        - {id: 16x7x7,   n: 4,  c: 16, size: 7,  to: 1,  kernel: 7, pad: 0, stride: 1, dilation: 1}
        - {id: 2x5x5-k5, n: 4,  c: 2,  size: 5,  to: 3,  kernel: 5, pad: 1, stride: 1, dilation: 1}
        - {id: dilated,  n: 2,  c: 4,  size: 12, to: 6,  kernel: 3, pad: 1, stride: 2, dilation: 2}
      type:
        - {id: max, op: MaxPool, more: ""}
        - {id: average, op: AveragePool, more: ", count_include_pad=1"}
      batch: *batch
    graph: |
      pool (float[$rows,$c,$size,$size] x) => (float[$rows,$c,$to,$to] y) {
        y = $op<
          kernel_shape=[$kernel,$kernel], pads=[$pad,$pad,$pad,$pad], strides=[$stride,$stride],
          dilations=[$dilation,$dilation], ceil_mode=1 $more
        >(x)
      }
