# yaml-language-server: $schema=../schema.json
#
# For the releases that Cambricon's plugin runs on. `ignore` lets ours yield to it.
vllm: ">=0.11.1,<=0.11.2"
requires: [torch_mlu]
based_on: "0.11.2"
patches:
  - target: vllm.envs:environment_variables["MLU_VISIBLE_DEVICES"]
    action: add
    replacement: .processes:visible_devices
    ignore: [target-exists, displaced]
    reason: The MLU counterpart of CUDA_VISIBLE_DEVICES.

  - target: vllm.utils.system_utils:_maybe_force_spawn
    edits:
      - find: "if reasons:"
        before: reasons.append("MLU workers cannot be forked")
    ignore: [displaced]
    reason: MLU workers must be spawned, not forked.

  - target: vllm.v1.sample.rejection_sampler:generate_uniform_probs
    edits:
      - find: torch.float64
        replace: torch.float32
    ignore: [displaced]
    reason: The draws must be float32, and casting float64 draws can round up to 1.0.

  - target: vllm.v1.worker.block_table:BlockTable.__init__
    edits:
      - find: torch.int64
        replace: torch.int32
    ignore: [displaced]
    reason: MLU kernels take the slot mapping as int32.

  - target: vllm.v1.worker.gpu_input_batch:InputBatch.split_decodes_and_prefills
    action: add
    replacement: .batches:split_decodes_and_prefills
    ignore: [target-exists, displaced]
    reason: MLU code needs the two counts.

  - target: vllm.v1.attention.backends.mla.common:MLACommonBackend.get_supported_head_sizes
    edits:
      - find: "576"
        before: "512"
    ignore: [displaced]
    reason: MLA on MLU also supports a head size of 512.

  - target: vllm.config.speculative:SpeculativeConfig.create_draft_parallel_config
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
    edits:
      - find: "def __post_init__(self):"
        after: |
          if self.num_speculative_tokens is not None and self.model is None and self.method is None:
              self.method = "mtp"
    ignore: [displaced]
    reason: Speculative tokens with neither a model nor a method mean multi-token prediction.
