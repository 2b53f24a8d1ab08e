"""YAML in, an ordered plan out, and the rules that `check` and the runtime share."""
