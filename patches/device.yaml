# yaml-language-server: $schema=../schema.json
#
# Cambricon's plugin sets the same names by hand. `ignore` lets ours yield to it.
#
# Variants pair a `has` with its `lacks`, so that a release which moves the newer target fails aloud.
requires: [torch_mlu]
patches:
  # The first two targets can load before vLLM has chosen its platform, so they have no `when`.
  - target: vllm.envs:environment_variables["MLU_VISIBLE_DEVICES"]
    action: add
    replacement: .processes:visible_devices
    ignore: [target-exists, displaced]
    reason: The MLU counterpart of CUDA_VISIBLE_DEVICES.

  - target: vllm.utils.system_utils:_maybe_force_spawn
    id: &spawn vllm.utils.system_utils:_maybe_force_spawn
    has: vllm.utils.system_utils
    based_on: "0.36.0"
    using: &machine {is_mlu_or_no_accelerator: ".machine:is_mlu_or_no_accelerator"}
    edits: &never-fork
      - find: "if reasons:"
        before: |
          if is_mlu_or_no_accelerator():
              reasons.append("MLU workers cannot be forked")
    ignore: [displaced]
    reason: MLU workers must be spawned, not forked.

  - target: vllm.utils:_maybe_force_spawn
    id: *spawn
    lacks: vllm.utils.system_utils
    based_on: "0.11.0"
    using: *machine
    edits: *never-fork
    ignore: [displaced]
    reason: As above, where 0.11.0 has the function.

  - target: vllm.v1.sample.rejection_sampler:generate_uniform_probs
    has: vllm.v1.sample.rejection_sampler
    when: &ours .machine:is_mlu_or_no_accelerator
    based_on: "0.11.2"
    edits:
      - find: torch.float64
        replace: torch.float32
    ignore: [displaced, guard-flipped]
    reason: >-
      The draws must be float32, and casting float64 draws can round up to 1.0.
      It ends with the first model runner, since the second draws as float32.

  - target: vllm.v1.worker.block_table:BlockTable.__init__
    has: vllm.v1.worker.block_table
    when: *ours
    based_on: "0.11.2"
    edits:
      - find: torch.int64
        replace: torch.int32
    ignore: [displaced, guard-flipped]
    reason: MLU kernels take the slot mapping as int32. This is the first model runner's.

  # No variants of the patch above: from 0.12.0 to 0.33.0 vLLM has both runners, and may use either.
  - target: vllm.v1.worker.gpu.block_table:BlockTables.__init__
    id: &slots vllm.v1.worker.gpu.block_table:make_slot_mappings
    has: vllm.v1.worker.gpu.block_table
    lacks: *slots
    when: *ours
    based_on: "0.34.0"
    edits:
      - find: torch.zeros(self.num_kv_cache_groups, self.max_num_batched_tokens, dtype=torch.int64, device=self.device)
        replace: torch.zeros(self.num_kv_cache_groups, self.max_num_batched_tokens, dtype=torch.int32, device=self.device)
    ignore: [displaced, uncalled]
    reason: As above, for the second model runner.

  - target: *slots
    id: *slots
    has: *slots
    when: *ours
    based_on: "0.36.0"
    edits:
      - find: torch.int64
        replace: torch.int32
      - find: round_up(num_tokens, 16)
        replace: round_up(num_tokens, 32)
    ignore: [displaced]
    reason: As above, from 0.35.0. Twice as many slots keep each row at a multiple of 128 bytes.

  - target: vllm.v1.worker.gpu_input_batch:InputBatch.split_decodes_and_prefills
    id: &split vllm.v1.worker.gpu_input_batch:InputBatch.split_decodes_and_prefills
    has: vllm.v1.worker.gpu_input_batch
    when: *ours
    based_on: "0.11.2"
    action: add
    replacement: .batches:split_decodes_and_prefills
    ignore: [target-exists, displaced]
    reason: MLU code needs the two counts.

  - target: vllm.v1.worker.gpu.input_batch:InputBatch.split_decodes_and_prefills
    id: *split
    lacks: vllm.v1.worker.gpu_input_batch
    when: *ours
    based_on: "0.36.0"
    action: add
    replacement: .batches:split_by_prefill_flags
    ignore: [target-exists, displaced]
    reason: As above, once the second model runner is the only one.

  - target: vllm.v1.attention.backends.mla.common:MLACommonBackend.get_supported_head_sizes
    id: &head-sizes vllm.v1.attention.backends.mla.common:MLACommonBackend.get_supported_head_sizes
    has: vllm.v1.attention.backends.mla.common
    when: *ours
    based_on: "0.11.2"
    edits:
      - find: "576"
        before: "512"
    ignore: [displaced]
    reason: MLA on MLU also supports a head size of 512.

  - target: vllm.model_executor.layers.attention.mla_attention:MLACommonBackend.get_supported_head_sizes
    id: *head-sizes
    lacks: vllm.v1.attention.backends.mla.common
    when: *ours
    action: wrap
    replacement: .attention:also_512
    ignore: [displaced]
    reason: As above. A wrap, since vLLM's own list has 512 from 0.30.0, and no name tells those releases apart.

  - target: vllm.config.speculative:SpeculativeConfig.create_draft_parallel_config
    when: *ours
    based_on: "0.36.0"
    edits:
      - find: placement_group=target_parallel_config.placement_group
        after: |
          data_parallel_size=target_parallel_config.data_parallel_size,
          data_parallel_size_local=target_parallel_config.data_parallel_size_local,
          data_parallel_master_ip=target_parallel_config.data_parallel_master_ip,
          data_parallel_rpc_port=target_parallel_config.data_parallel_rpc_port,
    ignore: [displaced]
    reason: The draft model runs under the target's data-parallel layout.

  - target: vllm.config.speculative:SpeculativeConfig.__post_init__
    when: *ours
    based_on: "0.36.0"
    edits:
      - find: "def __post_init__(self):"
        after: |
          if self.num_speculative_tokens is not None and self.model is None and self.method is None:
              self.method = None if getattr(self, "subfolder", None) else "mtp"
    ignore: [displaced]
    reason: Speculative tokens with neither a model nor a method mean multi-token prediction. A subfolder names a model.
