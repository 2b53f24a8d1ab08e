# Every process of a service has the same patches, and they are where they must run. caches.yaml explains the guards.
patches:
  - &ray-variables
    id: ray-variables
    has: vllm.ray.ray_env
    target: vllm.ray.ray_env:get_env_vars_to_copy
    replacement: .workers:copy_our_variables
    reason: Ray workers get only the variables that vLLM lists.
    <<: &wrap {action: wrap, ignore: [uncalled]}
  - {<<: *ray-variables, has: "vllm:LLM", lacks: vllm.ray.ray_env}

  - &late-variables
    id: late-variables
    has: vllm.v1.worker.worker_base:WorkerWrapperBase
    target: vllm.v1.worker.worker_base:WorkerWrapperBase.update_environment_variables
    replacement: .workers:follow_new_variables
    reason: A Ray worker imports vLLM before it gets the driver's variables.
    <<: *wrap
  - <<: *late-variables
    has: vllm.worker.worker_base:WorkerWrapperBase
    lacks: vllm.v1.worker.worker_base:WorkerWrapperBase
    target: vllm.worker.worker_base:WorkerWrapperBase.update_environment_variables
  - <<: *late-variables
    has: vllm:LLM
    lacks: [vllm.v1.worker.worker_base:WorkerWrapperBase, vllm.worker.worker_base:WorkerWrapperBase]

  # From some release on, Ray's executor sets a worker's variables by itself. VLLM_PLUGINS may leave our plugin out.
  - id: variables-before-plugins
    has: vllm:LLM
    target: vllm.plugins:load_general_plugins
    replacement: .workers:follow_variables_first
    <<: *wrap

  # Without one of these, the process that asks gets no answer, and says so.
  - &tell-patches
    id: tell-patches
    has: vllm.v1.worker.worker_base:WorkerWrapperBase
    target: vllm.v1.worker.worker_base:WorkerWrapperBase._mlu_patcher_inventory
    action: add
    replacement: .nodes:tell_inventory
    ignore: [uncalled, displaced]
    reason: Another process can ask only by the name of a method.
  - <<: *tell-patches
    has: vllm.worker.worker_base:WorkerWrapperBase
    lacks: vllm.v1.worker.worker_base:WorkerWrapperBase
    target: vllm.worker.worker_base:WorkerWrapperBase._mlu_patcher_inventory
  - <<: *tell-patches
    id: tell-engines-patches
    has: vllm.v1.engine.core:EngineCoreProc
    target: vllm.v1.engine.core:EngineCoreProc._mlu_patcher_inventory
    replacement: .engines:tell_inventory

  - &compare-nodes
    id: compare-nodes
    has: vllm.v1.engine.core
    target: vllm.v1.engine.core:EngineCore._initialize_kv_caches
    replacement: .nodes:compare_with_workers
    reason: A service whose nodes have different patches gives wrong answers.
    <<: *wrap
  - {<<: *compare-nodes, has: "vllm:LLM", lacks: vllm.v1.engine.core}

  - id: compare-ranks
    has: vllm:LLM
    target: vllm.distributed.parallel_state:init_distributed_environment
    replacement: .ranks:compare_with_other_ranks
    <<: &compare {action: wrap, ignore: [uncalled], needs: [compare-nodes]}
  - id: compare-engines
    has: vllm:LLM
    target: vllm.v1.engine.utils:wait_for_engine_startup
    replacement: .engines:compare_in_launcher
    <<: *compare
  - id: compare-launcher
    has: vllm:LLM
    target: vllm.v1.engine.core:EngineCoreProc.startup_handshake
    replacement: .engines:compare_in_engine
    <<: *compare
  - id: compare-api-servers
    has: vllm:LLM
    target: vllm.v1.engine.core_client:AsyncMPClient.get_supported_tasks_async
    replacement: .engines:compare_in_api_server
    <<: *compare

  - id: helper-processes
    has: vllm:LLM
    target: vllm.engine.arg_utils:EngineArgs.create_engine_config
    replacement: .unreached:refuse_unreached_patches
    <<: *wrap

  # The command decides before anything has started. The other is for a way to Rust that the variable does not show.
  - id: rust-front-end
    has: vllm.envs:VLLM_USE_RUST_FRONTEND
    target: vllm.entrypoints.cli.serve:ServeSubcommand.cmd
    replacement: .rust:refuse_if_chosen
    <<: *wrap
  - &rust-process
    id: rust-process
    has: vllm.v1.utils:RustFrontendProcessManager
    target: vllm.v1.utils:RustFrontendProcessManager.__init__
    replacement: .rust:refuse_on_start
    <<: *wrap
  - {<<: *rust-process, has: "vllm:LLM", lacks: "vllm.v1.utils:RustFrontendProcessManager", vllm: ">=0.23"}
  - id: prefer-python-front-end
    has: &rollout vllm.entrypoints.launchers.frontend_selection:outside_rollout_scope
    target: *rollout
    replacement: .rust:keep_auto_on_python
    reason: vLLM does the same for a plugin, but VLLM_PLUGINS may leave ours out.
    <<: *wrap

  # No answer depends on it, so it is simply off where it does not fit.
  - id: metrics
    has: &registry vllm.v1.metrics.prometheus:get_prometheus_registry
    target: *registry
    replacement: .metrics:with_our_gauge
    <<: *wrap
