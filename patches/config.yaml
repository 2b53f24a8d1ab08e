# yaml-language-server: $schema=../schema.json
#
# Cambricon's plugin sets the same names by hand. `ignore` lets ours yield to it.
when: .machine:is_mlu_or_no_accelerator
patches:
  - target: vllm.config.model:ModelConfig.is_embedding_task
    action: add
    replacement: .model_config:is_embedding_task
    ignore: [target-exists, displaced, uncalled]
    reason: MLU code asks whether a model pools or generates.

  # A wrap and no edit: it is on everywhere, so it must fit any build, and leave the line for users' own edits.
  - target: vllm.config.model:ModelConfig.get_head_size
    id: &head-size vllm.config.model:ModelConfig.get_head_size
    lacks: &convertor vllm.transformers_utils.model_arch_config_convertor
    action: wrap
    replacement: .model_config:prefer_num_heads
    ignore: [displaced]
    reason: Some model configs name the head count num_heads.

  - target: vllm.transformers_utils.model_arch_config_convertor:ModelArchConfigConvertorBase.get_head_size
    id: *head-size
    has: *convertor
    action: wrap
    replacement: .model_config:prefer_num_heads
    ignore: [displaced]
    reason: As above. From 0.14.0 the size is computed here once, and every reader gets the stored value.
