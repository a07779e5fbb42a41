# Each case gives a graph, what the pass must leave of it, and how far the result may move.
# Tensors are named by letter, and nodes in [brackets]. Weights are inputs, so they are random too.
version: 1

options:
  # The scales (s50 is 0.50), the weights' scale and the zero point that the graphs share.
  constants: float s25 = {0.25}, float s40 = {0.4}, float s50 = {0.5}, float ws = {0.001}, int8 z = {0}
  image: 2,16,4,4
  filter: int8[16,16,1,1]
  matrix: int8[16,16]

defaults: {timeout: 60}

templates:
  exact:
    kind: graph
    passes: [squash.py:squash]
    max_relative_error: 1e-6
  # Rules 4 to 6 drop a rounding. These outputs are some 20 steps large, so it shows at about 2%.
  rounded:
    extends: exact
    max_relative_error: 0.03

tests:
  01_equal_scales:
    extends: exact
    graph: |
      g (int8[$image] a, $filter w1, $filter w2) => (int8[$image] i) <$constants> {
        [conv1] d = QLinearConv(a, s50, z, w1, ws, z, s25, z)
        [dq]    e = DequantizeLinear(d, s25, z)
        [q]     f = QuantizeLinear(e, s25, z)
        [conv2] i = QLinearConv(f, s25, z, w2, ws, z, s25, z)
      }
    expect:
      removed: [dq, q]
      ops: {QLinearConv: 2}
      nodes: {conv2: {inputs: {x: conv1}}}

  02_unequal_scales:
    extends: rounded
    graph: |
      g (int8[$image] a, $filter w1, $filter w2) => (int8[$image] i) <$constants> {
        [conv1] d = QLinearConv(a, s50, z, w1, ws, z, s25, z)
        [dq]    e = DequantizeLinear(d, s25, z)
        [q]     f = QuantizeLinear(e, s40, z)
        [conv2] i = QLinearConv(f, s40, z, w2, ws, z, s25, z)
      }
    expect:
      removed: [dq, q]
      nodes:
        conv1: {constants: {y_scale: 0.4}}
        conv2: {inputs: {x: conv1}, constants: {x_scale: 0.4}}

  03_op_requantize:
    extends: rounded
    graph: |
      g (int8[$image] a, $filter w1, $matrix d, $matrix w2, $matrix x, $matrix y) => (int8[2,512] out) <$constants, int64[2] rows = {2, -1}> {
        [conv]   b  = QLinearConv(a, s50, z, w1, ws, z, s25, z)
                 bf = DequantizeLinear(b, s25, z)
                 c  = QuantizeLinear(bf, s40, z)
        [fc]     e  = com.microsoft.QGemm(d, s50, z, w2, ws, z, , s25, z)
                 ef = DequantizeLinear(e, s25, z)
                 f  = QuantizeLinear(ef, s50, z)
        [matmul] g  = QLinearMatMul(x, s50, z, y, ws, z, s40, z)
                 gf = DequantizeLinear(g, s40, z)
                 h  = QuantizeLinear(gf, s25, z)
        c2 = Reshape(c, rows)
        f2 = Reshape(f, rows)
        h2 = Reshape(h, rows)
        out = Concat<axis=1>(c2, f2, h2)
      }
    expect:
      removed: 6
      nodes:
        conv: {constants: {y_scale: 0.4}}
        fc: {constants: {y_scale: 0.5}}
        matmul: {constants: {y_scale: 0.25}}

  04_branch_to_equal_unequal_and_float:
    extends: exact
    graph: |
      g (int8[$image] a, $filter w1, $filter w2, float[16,16,1,1] w3) => (int8[$image] e, float[$image] f, int8[$image] h) <$constants> {
        [conv1]  b = QLinearConv(a, s50, z, w1, ws, z, s25, z)
        [dq]     c = DequantizeLinear(b, s25, z)
        [q1]     d = QuantizeLinear(c, s25, z)
        [conv2]  e = QLinearConv(d, s25, z, w2, ws, z, s25, z)
        [conv3]  f = Conv(c, w3)
        [q2]     g = QuantizeLinear(c, s40, z)
        [concat] h = Concat<axis=0>(g)
      }
    expect:
      removed: [q1]
      nodes:
        conv2: {inputs: {x: conv1}}
        conv3: {inputs: {X: dq}}
        dq: {constants: {x_scale: 0.25}}
        q2: {inputs: {x: dq}, constants: {y_scale: 0.4}}

  05_unequal_scales_stay_as_a_requantize:
    extends: exact
    graph: |
      g (int8[$image] a, $filter w1, $filter w2) => (int8[$image] e, int8[$image] f) <$constants> {
        [concat] b = Concat<axis=0>(a)
        [dq]     c = DequantizeLinear(b, s25, z)
        [q]      d = QuantizeLinear(c, s40, z)
        [conv1]  e = QLinearConv(d, s40, z, w1, ws, z, s25, z)
        [conv2]  f = QLinearConv(d, s40, z, w2, ws, z, s25, z)
      }
    expect:
      removed: 0
      nodes:
        dq: {constants: {x_scale: 0.25}}
        q: {constants: {y_scale: 0.4}}
        QLinearConv: {inputs: {x: q}}

  06_conv_with_two_requantizes:
    extends: exact
    graph: |
      g (int8[$image] a, $filter w1) => (int8[$image] c, int8[$image] d) <$constants> {
        [conv] b  = QLinearConv(a, s50, z, w1, ws, z, s25, z)
               cf = DequantizeLinear(b, s25, z)
               c  = QuantizeLinear(cf, s40, z)
               df = DequantizeLinear(b, s25, z)
               d  = QuantizeLinear(df, s50, z)
      }
    expect:
      removed: 0
      nodes: {conv: {constants: {y_scale: 0.25}}}

  07_conv_dequantize:
    extends: rounded
    graph: |
      g (int8[$image] a, $filter w1) => (float[$image] d) <$constants> {
        [conv]   b = QLinearConv(a, s50, z, w1, ws, z, s40, z)
        [dq]     c = DequantizeLinear(b, s40, z)
        [concat] d = Concat<axis=0>(c)
      }
    expect:
      removed: [dq]
      nodes:
        conv: {op: ConvInteger}
        Mul: {constants: {B: 0.0005}}

  08_conv_with_a_second_reader:
    extends: exact
    graph: |
      g (int8[$image] a, $filter w1, $filter w2) => (float[$image] c, int8[$image] d) <$constants> {
        [conv1] b = QLinearConv(a, s50, z, w1, ws, z, s40, z)
        [dq]    c = DequantizeLinear(b, s40, z)
        [conv2] d = QLinearConv(b, s40, z, w2, ws, z, s25, z)
      }
    expect:
      removed: 0
      ops: {QLinearConv: 2, DequantizeLinear: 1, ConvInteger: 0}

  09_fc_dequantize:
    extends: rounded
    graph: |
      g ($matrix a, $matrix w1) => (float[16,16] d) <$constants> {
        [fc]     b = com.microsoft.QGemm(a, s50, z, w1, ws, z, , s40, z)
        [dq]     c = DequantizeLinear(b, s40, z)
        [concat] d = Concat<axis=0>(c)
      }
    expect:
      removed: [dq]
      nodes:
        fc: {op: QGemm}
        concat: {inputs: {0: fc}}

  10_fc_with_a_second_reader:
    extends: exact
    graph: |
      g ($matrix a, $matrix w1, $matrix w2) => (float[16,16] c, int8[16,16] d) <$constants> {
        [fc1] b = com.microsoft.QGemm(a, s50, z, w1, ws, z, , s40, z)
        [dq]  c = DequantizeLinear(b, s40, z)
        [fc2] d = com.microsoft.QGemm(b, s40, z, w2, ws, z, , s25, z)
      }
    expect:
      removed: 0
      nodes: {fc1: {constants: {y_scale: 0.4}}}

  $id:
    extends: exact
    matrix:
      case:
        - {id: 11_quantizers_with_one_scale, scale: 0.4, removed: 1, source: q1}
        - {id: 12_quantizers_with_two_scales, scale: 0.5, removed: 0, source: q2}
    graph: |
      g (float[16,16] a, $matrix w1, $matrix w2) => (float[16,16] e, int8[16,16] f, int8[16,16] g) <$constants, float second = {$scale}> {
        [concat1] b = Concat<axis=0>(a)
        [q1]      c = QuantizeLinear(b, s40, z)
        [q2]      d = QuantizeLinear(b, second, z)
        [concat2] e = Concat<axis=0>(b)
        [fc1]     f = com.microsoft.QGemm(c, s40, z, w1, ws, z, , s25, z)
        [fc2]     g = com.microsoft.QGemm(d, second, z, w2, ws, z, , s50, z)
      }
    inputs: {a: {low: -50, high: 50}}
    expect:
      removed: $removed
      nodes:
        fc1: {inputs: {A: q1}}
        fc2: {inputs: {A: $source}}

  13_dequantize_scale:
    extends: exact
    graph: |
      g ($matrix a) => (float[16,16] c) <$constants, float k = {1.5}> {
        [dq]    b = DequantizeLinear(a, s40, z)
        [scale] c = Mul(b, k)
      }
    expect:
      removed: [scale]
      nodes: {dq: {constants: {x_scale: 0.6}}}

  14_dequantize_scale_with_bias:
    extends: exact
    graph: |
      g ($matrix a) => (float[16,16] d) <$constants, float k = {1.5}, float one = {1}> {
        [dq]    b = DequantizeLinear(a, s40, z)
        [scale] c = Mul(b, k)
        [bias]  d = Add(c, one)
      }
    expect:
      removed: 0
      nodes: {dq: {constants: {x_scale: 0.4}}}

  15_scale_quantize:
    extends: exact
    graph: |
      g (float[16,16] a) => ($matrix c) <$constants, float k = {2}> {
        [scale] b = Mul(a, k)
        [q]     c = QuantizeLinear(b, s40, z)
      }
    inputs: {a: {low: -25, high: 25}}
    expect:
      removed: [scale]
      nodes: {q: {inputs: {x: a}, constants: {y_scale: 0.2}}}

  16_matmul_dequantize:
    extends: rounded
    graph: |
      g ($matrix x, $matrix y) => (float[16,16] c) <$constants> {
        [matmul] b = QLinearMatMul(x, s50, z, y, ws, z, s40, z)
        [dq]     c = DequantizeLinear(b, s40, z)
      }
    expect:
      removed: 1
      nodes: {matmul: {op: MatMulIntegerToFloat}}

  17_requantize_op:
    extends: rounded
    graph: |
      g ($matrix a, $matrix y, $matrix c, $matrix w1, int8[$image] f, $filter w2) => (int8[2,512] i) <$constants, int64[2] rows = {2, -1}> {
                 af = DequantizeLinear(a, s40, z)
                 x  = QuantizeLinear(af, s50, z)
        [matmul] b  = QLinearMatMul(x, s50, z, y, ws, z, s25, z)
                 cf = DequantizeLinear(c, s40, z)
                 d  = QuantizeLinear(cf, s50, z)
        [fc]     e  = com.microsoft.QGemm(d, s50, z, w1, ws, z, , s25, z)
                 ff = DequantizeLinear(f, s40, z)
                 g  = QuantizeLinear(ff, s50, z)
        [conv]   h  = QLinearConv(g, s50, z, w2, ws, z, s25, z)
        b2 = Reshape(b, rows)
        e2 = Reshape(e, rows)
        h2 = Reshape(h, rows)
        i = Concat<axis=1>(b2, e2, h2)
      }
    expect:
      removed: 6
      nodes:
        matmul: {inputs: {a: a}, constants: {a_scale: 0.4}}
        fc: {inputs: {A: c}, constants: {a_scale: 0.4}}
        conv: {inputs: {x: f}, constants: {x_scale: 0.4}}

  18_cast_bfloat16_conv:
    extends: exact
    run_on: onnx  # the CPU provider has no bfloat16 Conv, so the reference evaluator runs this one
    graph: |
      <opset_import: ["": 22]>
      g (bfloat16[$image] a, bfloat16[16,16,1,1] w1) => (bfloat16[$image] c) {
        [cast] b = Cast<to=16>(a)
        [conv] c = Conv(b, w1)
      }
    expect:
      removed: [cast]
      nodes: {conv: {inputs: {X: a}}}

  # A DQ whose scale is not the op's own also multiplies, so rule 6 must leave it.
  dequantize_with_another_scale:
    extends: exact
    graph: |
      g (int8[$image] a, $filter w1) => (float[$image] c) <$constants> {
        [conv] b = QLinearConv(a, s50, z, w1, ws, z, s40, z)
        [dq]   c = DequantizeLinear(b, s50, z)
      }
    expect:
      removed: 0
      ops: {QLinearConv: 1, DequantizeLinear: 1}
