"""The names of onnxruntime's session config entries. It silently ignores any other name."""

import difflib
import mmap
import re
from functools import cache

from pytest_model_matrix.errors import suggest
from pytest_model_matrix.machine import runtime_binaries

# One matrix serves several builds, and none of them holds every name.
_NAMES_BY_AREA = {
    "ep": """
        context_embed_mode context_enable context_file_path context_model_external_initializers_file_name
        context_node_name_prefix context_source_model_path enable_weightless
        enable_weightless_ep_context_nodes enable_weightless_mode share_ep_contexts stop_share_ep_contexts
    """,
    "mlas": """
        disable_kleidiai enable_gemm_fastmath_arm64_bfloat16 kleidiai.conv_igemm_max_work
        nchwc_depthwise_sliding nchwc_pointwise_conv_max_input_channel_batch qnbit.force_fp32 use_lut_gemm
    """,
    "optimization": """
        constant_folding_max_output_size_in_bytes disable_specified_optimizers enable_cast_chain_elimination
        enable_gelu_approximation enable_memory_probe_recompute_config memory_optimizer_config
        minimal_build_optimizations
    """,
    "session": """
        allow_released_opsets_only collect_node_memory_stats_to_file debug_layout_transformation
        disable_aot_function_inlining disable_cpu_ep_fallback disable_double_qdq_remover disable_model_compile
        disable_prepacking disable_qdq_constant_folding disable_quant_qdq dynamic_block_base
        enable_dq_matmulnbits_fusion enable_quant_qdq_cleanup enable_saved_runtime_optimizations
        fail_on_suboptimal_compiled_model force_spinning_stop function_expansion_byte_limit
        function_expansion_node_limit gqa_value_layout graph_optimizations_loop_level inter_op.allow_spinning
        inter_op.spin_backoff_max inter_op.spin_duration_us intra_op.allow_spinning intra_op.spin_backoff_max
        intra_op.spin_duration_us intra_op_thread_affinities kernel_dispatch_policy layer_assignment_settings
        load_model_format max_shape_override model_external_initializers_file_folder_path
        name_based_layer_assignment node_partition_config_file optimized_model_external_initializers_file_name
        optimized_model_external_initializers_min_size_in_bytes prepack.enable_parallel
        qdq_matmulnbits_accuracy_level qdq_matmulnbits_block_size qdqisint8allowed
        record_ep_graph_assignment_info resource_cuda_partitioning_settings
        save_external_prepacked_constant_initializers save_model_format set_denormal_as_zero
        strict_shape_type_inference use_device_allocator_for_initializers use_env_allocators
        use_external_initializer_file_buffers_directly use_ort_model_bytes_directly
        use_ort_model_bytes_for_initializers x64quantprecision
    """,
}
_LISTED = [f"{area}.{name}" for area, names in _NAMES_BY_AREA.items() for name in names.split()]
_OF_A_PROVIDER = re.compile(r"ep\.\w+\..+")  # put together at run time, so found in no list
_LIKENESS_OF_A_SLIP = 0.9


@cache
def entry_problem(name: str) -> str | None:
    """Why the installed onnxruntime, and every other that we know, would ignore this entry."""
    if name in _LISTED or _OF_A_PROVIDER.fullmatch(name) or _is_compiled_in(name):
        return None
    return f"unknown session option {name!r}, which onnxruntime would ignore{suggest(name, _LISTED)}"


@cache
def resembles_an_entry(name: str) -> bool:
    return bool(difflib.get_close_matches(name.lower(), _LISTED, cutoff=_LIKENESS_OF_A_SLIP))


def _is_compiled_in(name: str) -> bool:
    text = re.escape(name.encode()) + b"\0"
    whole = re.compile(text + rb"(?<![\w.]" + text + b")")  # looking behind last keeps the search quick
    for binary in runtime_binaries():
        with binary.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            if whole.search(contents):
                return True
    return False
