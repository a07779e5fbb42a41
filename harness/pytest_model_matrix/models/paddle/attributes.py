"""The attributes that an op may carry without changing what it computes at inference."""

# Where and how fast it runs, where it came from, and what only training reads.
_WHATEVER_THEIR_VALUE = frozenset(
    """
    op_callstack op_device op_namescope op_role op_role_var name
    use_cudnn use_mkldnn use_quantizer use_addto exhaustive_search workspace_size_MB force_cpu place_type
    force_fp32_output inplace is_test
    with_quant_attr quantization_type activation_bits weight_bits bit_length skip_quant
    momentum moving_rate window_size fix_seed seed
    is_sparse is_distributed remote_prefetch grad_inplace trainer_id epmap height_sections table_names
    entry entry_config slot table_class
    """.split()  # noqa: SIM905
)

# What Paddle's own optimizer sets when it fuses or quantizes ops, at the values that mean it has not.
_WHEN_UNSET: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("fuse_relu", "fuse_brelu", "fuse_with_relu", "fuse_alpha", "fuse_beta"), (0,)),
    **dict.fromkeys(
        ("fuse_eltwise", "fuse_residual_connection", "fuse_relu_before_depthwise_conv"), (False,)
    ),
    **dict.fromkeys(("fuse_activation", "x_data_format", "y_data_format"), ("",)),
    **{f"fused_{what}_{port}": ([],) for what in ("reshape", "transpose") for port in ("X", "Y", "Out")},
    **dict.fromkeys(("Scale_in", "Scale_in_eltwise", "Scale_out", "Scale_x", "Scale_y"), (1.0,)),
    **dict.fromkeys(("Scale_weights", "scale_x", "scale_y", "scale_out"), (1.0, [1.0])),
    "fuse_brelu_threshold": (6.0,),
    "head_number": (1,),
    "mkldnn_data_type": ("float32",),
    "data_format": ("NCHW", "AnyLayout"),
    "data_layout": ("NCHW", "AnyLayout"),
}


def has_no_effect(name: str, value: object) -> bool:
    is_recorded_range = name.endswith("_threshold") and name not in _WHEN_UNSET  # as out_threshold is
    return name in _WHATEVER_THEIR_VALUE or is_recorded_range or value in _WHEN_UNSET.get(name, ())
