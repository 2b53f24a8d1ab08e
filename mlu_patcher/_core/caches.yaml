# Nothing that vLLM has kept under other patches may be reused.
#
# A service uses only some of the patches of this set, so none counts as uncalled. Each is guarded by its module alone,
# so that it fails if the function is gone. The variant that follows it makes it fail if the module is gone too, from a
# vLLM that can run models and is later than the first to have it.
patches:
  # Also for caches that no release has yet.
  - id: cache-root
    has: vllm:LLM
    target: vllm.envs:environment_variables["VLLM_CACHE_ROOT"]
    replacement: .caches:in_folder_of_the_plan
    <<: &wrap {action: wrap, ignore: [uncalled]}

  # Both the just-in-time and the ahead-of-time cache key start from these.
  - id: compile-cache-key
    has: vllm.envs:compile_factors
    target: vllm.envs:compile_factors
    replacement: .caches:with_patches_in_force
    <<: *wrap
  - id: compile-cache-key
    has: vllm.envs:compute_hash
    lacks: vllm.envs:compile_factors
    target: vllm.envs:compute_hash
    replacement: .caches:with_patches_in_force
    <<: *wrap
  - id: compile-cache-key
    has: vllm.envs:environment_variables
    lacks: [vllm.envs:compile_factors, vllm.envs:compute_hash]
    target: vllm.envs:environment_variables["VLLM_DISABLE_COMPILE_CACHE"]
    replacement: .caches:off_under_patches
    <<: *wrap

  - &compile-cache-dir
    id: compile-cache-dir
    has: vllm.compilation.backends
    target: vllm.compilation.backends:VllmBackend.__call__
    replacement: .caches:below_the_given_folder
    reason: With an explicit `cache_dir`, vLLM makes no key.
    <<: *wrap
  - {<<: *compile-cache-dir, has: "vllm:LLM", lacks: vllm.compilation.backends}

  - id: trace-when-tracking
    env: {MLU_PATCHER_TRACK_CALLS: true}
    has: vllm.envs:environment_variables
    target: vllm.envs:environment_variables["VLLM_DISABLE_COMPILE_CACHE"]
    replacement: .caches:always_off
    reason: A model that is loaded ready-compiled calls no patch, so all of them would seem unused.
    <<: *wrap

  - &model-info-cache
    id: model-info-cache
    has: vllm.model_executor.models.registry
    target: vllm.model_executor.models.registry:_LazyRegisteredModel._get_cache_dir
    replacement: .caches:folder_for_model_info
    reason: vLLM keys what it has learnt of a model class on the model's file alone.
    <<: *wrap
  - {<<: *model-info-cache, has: "vllm:LLM", lacks: vllm.model_executor.models.registry}

  - &start-up-plan-key
    id: start-up-plan-key
    has: vllm.v1.worker.startup_plan
    target: vllm.v1.worker.startup_plan:compute_plan_fingerprint
    replacement: .caches:with_patches_in_force
    reason: Memory that was profiled under other patches must not be reused.
    <<: *wrap
  - {<<: *start-up-plan-key, has: "vllm:LLM", lacks: vllm.v1.worker.startup_plan, vllm: ">=0.27"}

  - &kv-block-hashes
    id: kv-block-hashes
    has: vllm.v1.core.kv_cache_utils
    target: vllm.v1.core.kv_cache_utils:init_none_hash
    replacement: .stores:seed_block_hashes
    reason: Every block's hash derives from this one, and most stores of KV blocks go by those hashes.
    <<: *wrap
  - {<<: *kv-block-hashes, has: "vllm:LLM", lacks: vllm.v1.core.kv_cache_utils}

  - &kv-folder
    id: kv-folder
    has: vllm.v1.kv_offload.file_mapper
    target: vllm.v1.kv_offload.file_mapper:FileMapper._compute_base_path
    replacement: .stores:with_suffix
    reason: The blocks of patches that are no longer in use can then be deleted.
    <<: *wrap
  - {<<: *kv-folder, has: "vllm:LLM", lacks: vllm.v1.kv_offload.file_mapper, vllm: ">=0.23"}

  - &kv-connectors
    id: kv-connectors
    has: vllm.distributed.kv_transfer.kv_connector.factory
    target: vllm.distributed.kv_transfer.kv_connector.factory:KVConnectorFactory.create_connector
    replacement: .connectors:check_what_is_made
    <<: *wrap
  - {<<: *kv-connectors, has: "vllm:LLM", lacks: vllm.distributed.kv_transfer.kv_connector.factory}

  - &encoder-connectors
    id: encoder-connectors
    has: vllm.distributed.ec_transfer.ec_connector.factory
    target: vllm.distributed.ec_transfer.ec_connector.factory:ECConnectorFactory.create_connector
    replacement: .connectors:check_what_is_made
    <<: *wrap
  - {<<: *encoder-connectors, has: "vllm:LLM", lacks: vllm.distributed.ec_transfer.ec_connector.factory, vllm: ">=0.12"}

  # Without one of these two, its connector is refused.
  - id: hf3fs-key
    has: &hf3fs vllm.distributed.kv_transfer.kv_connector.v1.hf3fs.hf3fs_connector:HF3FSKVConnector._compute_prefix_hash
    target: *hf3fs
    replacement: .stores:with_shared_key
    <<: *wrap
  - id: encoder-files-key
    has: &encoder-files vllm.distributed.ec_transfer.ec_connector.tiering.layout:ECCacheNamespace.digest
    target: *encoder-files
    replacement: .stores:with_shared_key
    <<: *wrap

  - &preloaded-weights-key
    id: preloaded-weights-key
    has: vllm.preload.protocol
    target: vllm.preload.protocol:WeightCacheKey.from_model_config
    replacement: .stores:mark_weights
    <<: *wrap
  - <<: *preloaded-weights-key
    has: vllm.model_executor.model_loader.weight_cache.protocol
    lacks: vllm.preload.protocol
    target: vllm.model_executor.model_loader.weight_cache.protocol:WeightCacheKey.from_model_config
  - <<: *preloaded-weights-key
    has: vllm:LLM
    lacks: [vllm.preload.protocol, vllm.model_executor.model_loader.weight_cache.protocol]
    vllm: ">=0.31"

  - &snapshot-identity
    id: snapshot-identity
    has: vllm.snapshot.runtime
    target: vllm.snapshot.runtime:LocalSnapshotTools._environment_identity
    replacement: .stores:mark_snapshot
    <<: *wrap
  - {<<: *snapshot-identity, has: "vllm:LLM", lacks: vllm.snapshot.runtime, vllm: ">=0.32"}

  # These hash their kernels' files as they are on disk, with no edit in them. Only builds for CUDA have the first two.
  - &kernel-key
    id: cute-kernels-key
    has: vllm.vllm_flash_attn.cute.cache_utils
    target: vllm.vllm_flash_attn.cute.cache_utils:_compute_source_fingerprint
    replacement: .stores:with_shared_key
    <<: *wrap
  - <<: *kernel-key
    id: tml-kernels-key
    has: vllm.third_party.tml_fa4.cache_utils
    target: vllm.third_party.tml_fa4.cache_utils:_compute_source_fingerprint
  - <<: *kernel-key
    id: deepseek-v4-kernels-key
    has: vllm.models.deepseek_v4.amd.mono.common.plan
    target: vllm.models.deepseek_v4.amd.mono.common.plan:source_digest
  - <<: *kernel-key
    id: deepseek-v41-kernels-key
    has: vllm.models.deepseek_v41.amd.mono.common.plan
    target: vllm.models.deepseek_v41.amd.mono.common.plan:source_digest
  - <<: *kernel-key
    id: kimi-k3-kernels-key
    has: vllm.models.kimi_k3.amd.specialized_decode.mono.common.plan
    target: vllm.models.kimi_k3.amd.specialized_decode.mono.common.plan:source_digest
  - <<: *kernel-key
    id: mistral-large4-kernels-key
    has: vllm.models.mistral.mistral_large4.amd.specialized_decode.mono.common.plan.build_key
    target: vllm.models.mistral.mistral_large4.amd.specialized_decode.mono.common.plan.build_key:source_digest
  - <<: *kernel-key
    id: qwen4-kernels-key
    has: vllm.models.qwen4_exp.amd.specialized_decode.mono.common.plan
    target: vllm.models.qwen4_exp.amd.specialized_decode.mono.common.plan:kernel_sources
