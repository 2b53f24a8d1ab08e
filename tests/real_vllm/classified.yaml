# The places of the newest vLLM that test_classified.py finds, model-labelled from its source.
# `by` names the patches of `core` that see to a group, and `why` says what makes that enough, or why it needs none.
keys:
  - by: [compile-cache-key, compile-cache-dir, cache-root]
    why: Parts of the compile cache's key, or of its folder.
    places:
      - compilation/backends.py VllmBackend
      - compilation/caching.py StandaloneCompiledArtifacts
      - compilation/caching.py compute_env_and_config_hashes
      - compilation/caching.py get_code_factors
      - compilation/caching.py reconstruct_serializable_fn_from_mega_artifact
      - compilation/decorators.py _model_hash_key
      - compilation/decorators.py _support_torch_compile
      - compilation/passes/inductor_pass.py InductorPass
      - compilation/passes/inductor_pass.py _hash_source_cached
      - config/speculative.py SpeculativeConfig
      - ir/util.py hash_source
      - v1/worker/gpu/spec_decode/dspark/config.py DSparkSpeculatorConfig
      - v1/worker/gpu/spec_decode/mtp/config.py MTPSpeculatorConfig
      - v1/worker/gpu/spec_decode/speculator_config.py SpeculatorConfig
  - by: [model-info-cache, start-up-plan-key, cache-root]
    why: Each has the digest in its key and in its folder.
    places:
      - model_executor/models/registry.py _LazyRegisteredModel
      - v1/worker/startup_plan.py _plan_path
      - v1/worker/startup_plan.py compute_plan_fingerprint
  - by: [cache-root]
    why: They lie below the root. Moved elsewhere, they hold timings, or what a compiler made of the text in their key.
    places:
      - distributed/device_communicators/all_reduce_utils.py gpu_p2p_access_check
      - model_executor/warmup/flashinfer_autotune_cache.py _flashinfer_mm_encoder_autotune_hash
      - model_executor/warmup/flashinfer_autotune_cache.py flashinfer_autotune_cache_hash
      - model_executor/warmup/flashinfer_autotune_cache.py flashinfer_autotune_root
      - model_executor/warmup/flashinfer_autotune_cache.py resolve_flashinfer_autotune_v2_root
      - model_executor/warmup/rocm_segmented_attn_autotune_warmup.py _identity
      - model_executor/warmup/rocm_segmented_attn_autotune_warmup.py warmup_segmented_attention
      - models/zaya/amd/hip.py _cache_dir
      - models/zaya/amd/hip.py load_library
      - utils/deep_gemm.py _lazy_init
      - v1/attention/backends/rocm_segmented_attn.py RocmSegmentedAttentionImpl
  - by: [kv-block-hashes, kv-folder, kv-connectors, hf3fs-key]
    why: Parts of the names of stored KV blocks.
    places:
      - distributed/kv_transfer/kv_connector/v1/example_connector.py ExampleConnector
      - distributed/kv_transfer/kv_connector/v1/hf3fs/hf3fs_connector.py HF3FSKVConnector
      - distributed/kv_transfer/kv_connector/v1/mooncake_store/layout.py _schema_fingerprint
      - distributed/kv_transfer/kv_connector/v1/mooncake_store/worker.py _resolve_cache_prefix
      - distributed/kv_transfer/kv_connector/v1/umbp/data.py UMBPNamespace
      - v1/core/kv_cache_utils.py _gen_prompt_embeds_extra_hash_keys
      - v1/core/sched/prefix_lm_scheduler.py prefix_lm_salt
      - v1/kv_offload/file_mapper.py FileMapper
  - by: [encoder-files-key]
    why: Parts of the names of stored encoder outputs.
    places:
      - v1/engine/input_processor.py InputProcessor
      - distributed/ec_transfer/ec_connector/tiering/layout.py
      - distributed/ec_transfer/ec_connector/tiering/layout.py _sha256_json
      - distributed/ec_transfer/ec_connector/tiering/layout.py get_ec_temporary_path
      - distributed/ec_transfer/ec_connector/tiering/scheduler.py ECTieringScheduler
  - by: [preloaded-weights-key]
    why: Parts of the key of preloaded weights.
    places:
      - preload/protocol.py _hash_quant_config
      - preload/protocol.py hash_checkpoint
      - preload/protocol.py hash_rope_parameters
  - by: [snapshot-identity]
    why: Parts of a snapshot's identity and of its files.
    places:
      - snapshot/attachments.py sha256_file
      - snapshot/runtime.py LocalSnapshotTools
      - snapshot/runtime.py _generated_cache_prefixes
  - by:
      - cute-kernels-key
      - tml-kernels-key
      - deepseek-v4-kernels-key
      - deepseek-v41-kernels-key
      - kimi-k3-kernels-key
      - mistral-large4-kernels-key
      - qwen4-kernels-key
    why: Parts of the keys of compiled kernels.
    places:
      - models/deepseek_v4/amd/mono/common/plan.py source_digest
      - models/deepseek_v41/amd/mono/common/plan.py source_digest
      - models/kimi_k3/amd/specialized_decode/mono/common/plan.py source_digest
      - models/mistral/mistral_large4/amd/specialized_decode/mono/common/plan/build_key.py source_digest
      - models/qwen4_exp/amd/specialized_decode/mono/common/plan.py kernel_sources
      - third_party/tml_fa4/cache_utils.py JITPersistentCache
      - third_party/tml_fa4/cache_utils.py _compute_source_fingerprint
      - third_party/tml_fa4/utils.py _compute_base_hash
      - third_party/tml_fa4/utils.py hash_callable
      - vllm_flash_attn/cute/cache_utils.py JITPersistentCache
      - vllm_flash_attn/cute/cache_utils.py _compute_source_fingerprint
      - vllm_flash_attn/cute/utils.py _compute_base_hash
      - vllm_flash_attn/cute/utils.py hash_callable
  - by: [helper-processes]
    why: These keys are made while their module is imported, or from files on disk, so patches on their kernels are refused.
    places:
      - models/minimax_m3/amd/glue/kernel.py
      - models/minimax_m3/amd/specialized_decode/mono/sources.py _digest
      - third_party/fmha_sm100/_jit_cache.py _digest
      - third_party/fmha_sm100/_jit_cache.py file_hash
      - third_party/fmha_sm100/cute/q8_indexer_interface.py _kernel_source_digest
      - third_party/fmha_sm100/cute/src/common/aot_cache.py
      - third_party/fmha_sm100/cute/src/common/aot_cache.py _file_hash
      - third_party/fmha_sm100/cute/src/common/aot_cache.py _key_to_path
      - third_party/fmha_sm100/cute/src/common/utils.py _compute_base_hash
      - third_party/fmha_sm100/cute/src/common/utils.py hash_callable
      - third_party/fmha_sm100/decode_q8kv4/_build_utils.py supports_qmul4
      - third_party/fmha_sm100/kvouter/aot_export.py _key_hash
  - why: What is kept is a download, or is made outside vLLM's Python from what its key covers.
    places:
      - multimodal/media/connector.py MediaConnector
      - plugins/lora_resolvers/filesystem_resolver.py register_filesystem_resolver
      - preload/warmup_cache/compiled.py CompileArtifactWarmupCache
      - transformers_utils/runai_utils.py ObjectStorageModel
      - v1/structured_output/utils.py OutlinesVocabulary
  - why: Two live services compare their formats. Nothing is kept.
    places:
      - distributed/ec_transfer/ec_connector/cpu/protocol.py compute_ec_compatibility_hash
      - distributed/kv_transfer/kv_checksum/worker.py _group_fingerprint
      - distributed/kv_transfer/kv_connector/v1/nixl/metadata.py compute_nixl_compatibility_hash
      - distributed/weight_transfer/m2n_common.py check_data_plane_agreement
      - distributed/weight_transfer/m2n_common.py complete_plan_digest
      - distributed/weight_transfer/m2n_common.py source_plan_digest
      - distributed/weight_transfer/sharded_rdt_trainer.py ShardedRDTTrainerWeightTransferEngine
      - renderers/fingerprint.py _hash_file
      - renderers/fingerprint.py render_fingerprint
      - v1/kv_offload/tiering/p2p/data/base.py DataTransport
  - why: No cache's key, but a checksum, a seed, a secret, the name of a lock or a socket, or a helper of the others.
    places:
      - config/utils.py hash_config
      - config/utils.py hash_factors
      - config/watermarking.py derive_watermark_key
      - distributed/device_communicators/shm_object_storage.py SingleWriterShmObjectStorage
      - distributed/eplb/initial_placement.py InitialPlacement
      - distributed/kv_transfer/kv_connector/v1/umbp/runtime/embedded.py _lookup_socket_path
      - entrypoints/openai/decisions/strategies.py DiffusionGemmaCanvasStrategy
      - entrypoints/serve/middleware/authenticate.py AuthenticationMiddleware
      - model_executor/model_loader/weight_checksum.py _digest_sync
      - model_executor/model_loader/weight_checksum.py compute_tensor_digests
      - model_executor/model_loader/weight_utils.py get_lock
      - model_executor/models/llava_onevision2.py prepare_codec_video_input
      - models/dots3_note/common/video.py preprocess_dots3_note_video
      - multimodal/tensor_transport.py verify_mm_tensor_digest
      - preload/protocol.py get_socket_path
      - utils/hashing.py _xxhash_digest
      - utils/hashing.py safe_hash
      - utils/hashing.py sha256
      - utils/hashing.py sha256_cbor
      - utils/hashing.py xxhash
      - utils/hashing.py xxhash_cbor

refused connectors: [ECMooncakeConnector, FlexKVConnectorV1, LMCacheConnectorV1, LMCacheMPConnector]

processes:
  - by: [compare-nodes, compare-ranks, compare-engines, compare-launcher, compare-api-servers]
    why: Forked, or the same Python with our variables. They load plugins too.
    places:
      - entrypoints/launchers/api_server/entry.py build_async_engine_client
      - entrypoints/launchers/dp_supervisor.py DPSupervisor
      - model_executor/models/registry.py
      - model_executor/models/registry.py _run_in_subprocess
      - snapshot/runtime.py LocalSnapshotTools
      - utils/numa_utils.py _mp_set_executable
      - utils/numa_utils.py configure_subprocess
      - utils/platform_utils.py cuda_get_device_properties
      - v1/engine/utils.py CoreEngineProcManager
      - v1/executor/multiproc_executor.py WorkerProc
      - v1/utils.py APIServerProcessManager
  - by: [ray-variables, late-variables, compare-nodes, compare-api-servers]
    why: Ray actors of a service.
    places:
      - v1/engine/utils.py CoreEngineActorManager
      - v1/executor/ray_executor_v2.py RayExecutorV2
  - why: A trainer's Ray actor, which has the patches of its node's environment, as any process does.
    places:
      - distributed/weight_transfer/sharded_rdt_trainer.py ShardedRDTTrainerWeightTransferEngine
  - by: [preloaded-weights-key]
    why: The same Python with our variables. A daemon that lacks the patches has another key than its engines.
    places:
      - entrypoints/cli/preload.py PreloadSubcommand
  - by: [helper-processes]
    why: The same Python with our variables, but it loads no plugins. Without the start-up file, patches are refused.
    places:
      - distributed/eplb/policy_process.py EplbPolicyProcess
      - models/qwen4_exp/amd/specialized_decode/runtime.py precompile
      - v1/engine/coordinator.py DPCoordinator
      - vllm_flash_attn/cute/autotune.py _compile_one
  - by: [helper-processes]
    why: A file is run by its path, so patches on what it runs are refused.
    places:
      - distributed/device_communicators/all_reduce_utils.py can_actually_p2p
      - distributed/device_communicators/all_reduce_utils.py gpu_p2p_access_check
      - distributed/engram_pool/rdma.py RdmaTransport
      - distributed/kv_transfer/kv_connector/v1/moriio/moriio_heartbeat.py MoRIIOHeartbeat
      - third_party/deep_gemm/utils/mlopart.py MLOPart
      - third_party/deep_gemm/utils/mlopart.py main
      - utils/cuda_process_checkpoint.py Driver
  - by: [rust-front-end, rust-process, prefer-python-front-end]
    why: The Rust front end.
    places:
      - entrypoints/launchers/frontend_selection.py rust_dry_run
      - v1/utils.py RustFrontendProcessManager
  - why: No code of a service runs there. It is a compiler, a system tool or a benchmark's client, or only a docstring.
    places:
      - collect_env.py get_pip_packages
      - collect_env.py run
      - entrypoints/cli/benchmark/main.py maybe_exec_rust_bench
      - entrypoints/cli/download_kernels.py _download_flashinfer_kernels
      - entrypoints/common/stale_rust_frontend.py _run
      - models/zaya/amd/hip.py load_library
      - platforms/cpu.py CpuPlatform
      - third_party/fmha_sm100/_jit_cache.py ninja_deps
      - third_party/fmha_sm100/_jit_cache.py run_ninja
      - third_party/fmha_sm100/cute/test_q8_indexer.py test_vendored_package_layout_loads_csrc_modules
      - third_party/fmha_sm100/decode_q8kv4/_build_utils.py _nvcc_version
      - third_party/fmha_sm100/decode_q8kv4/_build_utils.py _probe_qmul4
      - third_party/fmha_sm100/decode_q8kv4/jit.py _run_ninja
      - third_party/tml_fa4/cute_dsl_ptxas.py _compile_ptx
      - third_party/triton_kernels/testing.py compute_sanitizer
      - utils/cpu_resource_utils.py _get_cpu_list
      - utils/deep_gemm.py _nvcc_version
      - utils/numa_utils.py _log_numactl_show
      - utils/numa_utils.py _probe_numactl_args
      - utils/ompmultiprocessing.py
      - vllm_flash_attn/cute/cute_dsl_ptxas.py _compile_ptx
