# What mlu-patcher itself needs from vLLM in a running service.
vllm: ">=0.11.0,<0.36"
patches:
  - id: ray-variables
    target: vllm.ray.ray_env:get_env_vars_to_copy
    action: wrap
    replacement: .workers:copy_our_variables
    reason: Ray workers get only the variables that vLLM lists.

  - id: late-variables
    target: vllm.worker.worker_base:WorkerWrapperBase.update_environment_variables
    vllm: "<0.11.1"
    action: wrap
    replacement: .workers:follow_new_variables
    reason: A Ray worker imports vLLM before it gets the driver's variables.

  - id: late-variables
    target: vllm.v1.worker.worker_base:WorkerWrapperBase.update_environment_variables
    vllm: ">=0.11.1"
    action: wrap
    replacement: .workers:follow_new_variables
    reason: A Ray worker imports vLLM before it gets the driver's variables.

  # Both the just-in-time and the ahead-of-time cache key start from these.
  - id: compile-cache-key
    target: vllm.envs:compute_hash
    vllm: "<0.12"
    action: wrap
    replacement: .compile_cache:add_to_hash
    reason: A graph compiled under other patches must not be reused.

  - id: compile-cache-key
    target: vllm.envs:compile_factors
    vllm: ">=0.12"
    action: wrap
    replacement: .compile_cache:add_to_factors
    reason: A graph compiled under other patches must not be reused.
