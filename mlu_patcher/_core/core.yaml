# What mlu-patcher itself needs from vLLM in a running service.
#
# A service uses only some of these, so none counts as uncalled. Where `target-missing` is ignored, a build
# without that part has nothing to patch.
vllm: ">=0.11.0,<0.37"
patches:
  - id: ray-variables
    target: vllm.ray.ray_env:get_env_vars_to_copy
    action: wrap
    replacement: .workers:copy_our_variables
    ignore: [uncalled, target-missing]
    reason: Ray workers get only the variables that vLLM lists.

  - id: late-variables
    target: vllm.worker.worker_base:WorkerWrapperBase.update_environment_variables
    vllm: "<0.11.1"
    action: wrap
    replacement: .workers:follow_new_variables
    ignore: [uncalled]
    reason: A Ray worker imports vLLM before it gets the driver's variables.

  - id: late-variables
    target: vllm.v1.worker.worker_base:WorkerWrapperBase.update_environment_variables
    vllm: ">=0.11.1"
    action: wrap
    replacement: .workers:follow_new_variables
    ignore: [uncalled]
    reason: A Ray worker imports vLLM before it gets the driver's variables.

  # These only add names. A wrap would conflict with a user's replacement of the same method, and stop the service.
  # They yield to a class that replaces theirs.
  - id: tell-patches
    target: vllm.worker.worker_base:WorkerWrapperBase._mlu_patcher_inventory
    vllm: "<0.11.1"
    action: add
    replacement: .nodes:tell_inventory
    ignore: [uncalled, target-missing, displaced]
    reason: The engine can ask a worker only by the name of a method.

  - id: tell-patches
    target: vllm.v1.worker.worker_base:WorkerWrapperBase._mlu_patcher_inventory
    vllm: ">=0.11.1"
    action: add
    replacement: .nodes:tell_inventory
    ignore: [uncalled, target-missing, displaced]
    reason: The engine can ask a worker only by the name of a method.

  - id: compare-nodes
    target: vllm.v1.engine.core:EngineCore.model_executor
    action: add
    replacement: .nodes:model_executor
    needs: [tell-patches]
    ignore: [uncalled, target-missing, target-exists, displaced]
    reason: A service whose nodes have different patches gives wrong answers.

  # Both the just-in-time and the ahead-of-time cache key start from these.
  - id: compile-cache-key
    target: vllm.envs:compute_hash
    vllm: "<0.12"
    action: wrap
    replacement: .caches:add_to_hash
    ignore: [uncalled]
    reason: A graph compiled under other patches must not be reused.

  - id: compile-cache-key
    target: vllm.envs:compile_factors
    vllm: ">=0.12"
    action: wrap
    replacement: .caches:add_to_factors
    ignore: [uncalled]
    reason: A graph compiled under other patches must not be reused.

  - id: model-info-cache
    target: vllm.model_executor.models.registry:_LazyRegisteredModel._get_cache_dir
    action: wrap
    replacement: .caches:folder_for_these_patches
    ignore: [uncalled, target-missing]
    reason: vLLM keys what it has learnt of a model class on the model's file alone.

  - id: start-up-plan-key
    target: vllm.v1.worker.startup_plan:compute_plan_fingerprint
    vllm: ">=0.26"
    action: wrap
    replacement: .caches:add_to_hash
    ignore: [uncalled, target-missing]
    reason: Memory that was profiled under other patches must not be reused.

  - id: trace-when-tracking
    target: vllm.envs:environment_variables["VLLM_DISABLE_COMPILE_CACHE"]
    env: {MLU_PATCHER_TRACK_CALLS: true}
    replacement: .caches:always
    ignore: [uncalled, target-missing]
    reason: A model that is loaded ready-compiled calls no patch, so all of them would seem unused.
