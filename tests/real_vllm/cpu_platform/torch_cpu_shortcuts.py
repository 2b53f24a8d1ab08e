"""For tests that are not about the work that is cut short."""


def inspect_models_in_this_process():
    """vLLM starts a process, which imports it anew, for each architecture and each set of patches."""
    from vllm.model_executor.models import registry

    assert callable(registry._run_in_subprocess)
    registry._run_in_subprocess = lambda inspect: inspect()
