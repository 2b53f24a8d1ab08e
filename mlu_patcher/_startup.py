"""vLLM's plugin entry point."""


def load_as_plugin() -> None:
    # Imported here because vLLM swallows errors from loading a plugin, but not from calling it.
    from mlu_patcher.runtime.api import follow_environment

    follow_environment()
