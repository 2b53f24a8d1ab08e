"""Python as text and as syntax."""

# A patch's new code reaches its `using` names through a hidden variable of the module, whose name starts with this.
USING_PREFIX = "_using_"
