"""The errors that users see."""


class PatchError(Exception):
    """The base of mlu-patcher's errors. It is no ImportError or AttributeError, which vLLM would catch."""

    __module__ = "mlu_patcher"
