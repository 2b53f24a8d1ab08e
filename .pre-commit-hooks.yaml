- id: mlu-patcher-check
  name: mlu-patcher check
  description: Check vLLM patches against vLLM's source.
  entry: mlu-patcher check
  language: python
  pass_filenames: false
  files: (\.(py|ya?ml)|(^|/)(pyproject\.toml|setup\.cfg))$
