import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from support import models

from pytest_model_matrix.errors import Failure, SetupError
from pytest_model_matrix.keys import KeyProblem
from pytest_model_matrix.machine import usable_cores
from pytest_model_matrix.models.config_entries import entry_problem
from pytest_model_matrix.models.keys import RuntimeKeys
from pytest_model_matrix.models.onnx_files import load_model
from pytest_model_matrix.models.sessions import open_session


def test_a_provider_that_is_not_installed_is_an_error_and_no_verdict_on_the_model(bench, deep):
    with pytest.raises(SetupError, match="the provider DnnlExecutionProvider is not installed"):
        bench.compare(**deep.keys(provider="DnnlExecutionProvider"))


def test_a_misspelt_provider_gets_a_suggestion(deep):
    with pytest.raises(SetupError, match="did you mean 'CPUExecutionProvider'"):
        open_session(deep.fp32, RuntimeKeys(provider="CpuExecutionProvider"))


@pytest.mark.skipif(
    "AzureExecutionProvider" not in onnxruntime.get_available_providers(), reason="needs an idle provider"
)
def test_a_provider_that_takes_no_node_fails_even_without_the_proof(bench, deep):
    judged = bench.compare(**deep.keys(provider="AzureExecutionProvider", verify_int8=False))
    assert "AzureExecutionProvider took no node" in judged.headline


def test_threads_are_capped_and_options_reach_the_runtime(deep):
    runtime = RuntimeKeys(
        session_options={"enable_mem_pattern": "False", "session.disable_prepacking": "true"}
    )
    options = open_session(deep.fp32, runtime, threads=999).raw.get_session_options()
    assert options.intra_op_num_threads == usable_cores()
    assert options.enable_mem_pattern is False
    assert options.get_session_config_entry("session.disable_prepacking") == "1"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"enable_mem_patern": "1"}, "did you mean 'enable_mem_pattern'"),
        ({"enable_mem_pattern": "maybe"}, "true or false"),
        ({"intra_op_num_threads": "4"}, "own key 'threads'"),
        ({"session.x64quantprecission": "1"}, "did you mean 'session.x64quantprecision'"),
        ({"session.disable_prepack": "1"}, "did you mean 'session.disable_prepacking'"),
        ({"ession.disable_prepacking": "1"}, "did you mean 'session.disable_prepacking'"),
    ],
)
def test_session_options_that_would_do_nothing_are_refused(options, said):
    with pytest.raises(KeyProblem, match=said):
        RuntimeKeys(session_options=options)


def test_a_session_option_is_real_if_any_build_has_it(deep):
    of_other_builds = {"mlas.enable_gemm_fastmath_arm64_bfloat16": "1", "ep.dml.disable_graph_fusion": "1"}
    open_session(deep.fp32, RuntimeKeys(session_options=of_other_builds))
    assert entry_problem("memory.enable_memory_arena_shrinkage") is None  # only the binary has this one
    unheard_of = RuntimeKeys(session_options={"session.go_faster": "1"})
    with pytest.raises(SetupError, match=r"unknown session option 'session\.go_faster'"):
        open_session(deep.fp32, unheard_of)


def test_the_runtimes_errors_come_without_codes_or_source_lines(tmp_path):
    text = "g (float[n] x, float[m] z) => (float[n] y) { [sum] y = Add(x, z) }"
    session = open_session(models.save_text_model(tmp_path / "add.onnx", text))
    with pytest.raises(Failure, match=r"^onnxruntime cannot run add.onnx: .*'sum'.*2 by 3$") as raised:
        session.run({"x": np.zeros(2, np.float32), "z": np.zeros(3, np.float32)})
    assert not any(noise in str(raised.value) for noise in ("ONNXRuntimeError", "::", ".h:", ".cc:"))


@pytest.mark.parametrize(
    ("contents", "said"),
    [
        (b"", "empty"),
        (b"<html>no</html>", "web page"),
        (b"\xff\xff", "damaged"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
    ],
)
def test_a_file_that_is_no_model_is_explained(tmp_path, contents, said):
    (tmp_path / "model.onnx").write_bytes(contents)
    with pytest.raises(SetupError, match=f"model.onnx is not an ONNX model: .*{said}"):
        load_model(tmp_path / "model.onnx")


def test_comparing_and_saving_never_import_onnx(bench, deep):
    script = """if True:
        import sys, pathlib, msgspec
        from pytest_model_matrix.kinds.comparison.run import run as run_comparison
        from pytest_model_matrix.kinds import comparison, save
        from pytest_model_matrix.child import context
        from pytest_model_matrix.kinds.save.run import run as run_save
        from pytest_model_matrix.store.cache import Cache
        fp32, qdq, data, out, cache = sys.argv[1:]
        it = context.Context(name="", root=None, out=pathlib.Path(out), cache=Cache(pathlib.Path(cache)))
        keys = {"quant_model": qdq, "dataset": {"format": "npz", "path": data}, "ops_to_quantize": ["conv2d"]}
        run_comparison(msgspec.convert({**keys, "fp32_model": fp32}, comparison.Quant2Keys), it)
        run_save(msgspec.convert(keys, save.SaveKeys), it)
        assert "onnx" not in sys.modules
    """
    arguments = [deep.fp32, deep.qdq, deep.dataset, bench.folder, bench.cache]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
