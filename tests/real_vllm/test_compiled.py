"""Engines as users run them: compiled, with `fullgraph=True`."""

import json
from pathlib import Path

from tests.real_vllm.environment import FORK
from tests.support.world import World, write_files

SCRIPTS = Path(__file__).with_name("scripts")
MANIFEST = """
    patches:
      - id: embed
        target: vllm.model_executor.models.gpt2:GPT2Model.embed_input_ids
        replacement: .words:embed
      - id: alternate
        target: vllm.model_executor.models.gpt2:GPT2Model.forward
        action: wrap
        replacement: .words:alternate
      - id: one-line
        target: vllm.model_executor.models.gpt2:GPT2Model.forward
        using: {word: .words:edited_word}
        edits:
          - find: self.ln_f(hidden_states)
            replace: self.wte(word(position_ids))
      - id: unused
        target: vllm.model_executor.models.gpt2:GPT2ForSequenceClassification.forward
        action: wrap
        replacement: .words:pass_through
"""
# The token ids are in a helper that is never traced, so vLLM's own key cannot tell two runs apart.
WORDS = """
    import functools, torch
    import bystander
    from .tokens import EDITED, REPLACED, WRAPPED

    def edited_word(position_ids):
        return torch.full_like(position_ids, EDITED if torch.compiler.is_compiling() else 0)

    def embed(self, input_ids):
        return self.wte(torch.full_like(input_ids, REPLACED if torch.compiler.is_compiling() else 0))

    def alternate(original):
        @functools.wraps(original)
        def forward(self, input_ids, position_ids, intermediate_tensors, inputs_embeds):
            hidden = original(self, input_ids, position_ids, intermediate_tensors, inputs_embeds)
            from_replace = bystander.TABLE["embed"](self, input_ids)
            from_wrap = self.wte(torch.full_like(input_ids, WRAPPED))
            turn = (position_ids % 3)[:, None]
            return torch.where(turn == 0, hidden, torch.where(turn == 1, from_replace, from_wrap))
        return forward

    def pass_through(original):
        return lambda *args, **kwargs: original(*args, **kwargs)
"""
# Another package, which took its reference before the patch went in, and where no sweep looks.
BYSTANDER = """
    from vllm.model_executor.models.gpt2 import GPT2Model
    TABLE = {"embed": GPT2Model.embed_input_ids}
    assert TABLE["embed"].__globals__["__name__"] == GPT2Model.__module__
"""


def test_a_compiled_engine_runs_the_patches_and_no_others(vllm, tmp_path):
    vocabulary = json.loads((vllm.model() / "vocab.json").read_text("utf-8"))
    write_files(tmp_path, {"words/all.yaml": MANIFEST, "words/words.py": WORDS, "site/bystander.py": BYSTANDER})
    cache, reports = tmp_path / "cache", tmp_path / "reports"

    def generate(*words, **variables):
        tokens = f"REPLACED, WRAPPED, EDITED = {[vocabulary['Ġ' + word] for word in words]}  # {words[0]}"
        write_files(tmp_path, {"words/tokens.py": tokens})
        variables.update(MLU_PATCHER_PATH=tmp_path / "words", PYTHONPATH=tmp_path / "site", VLLM_CACHE_ROOT=cache)
        variables.update(FORK, TORCHINDUCTOR_CACHE_DIR=cache / "torch_inductor")
        return vllm.run(SCRIPTS / "generate.py", vllm.model(), "1", "compiled", **variables)

    assert generate("banana", "volcano", "pyramid") == ascii(" banana volcano pyramid" * 4)
    assert any(path.is_file() for path in cache.glob("**/torch_*/**/*")), "nothing was cached"
    assert any(cache.glob("mlu-patcher-*/torch_*/*"))
    assert generate("dolphin", "guitar", "lantern") == ascii(" dolphin guitar lantern" * 4)

    # The cache now has this very model, which must not hide the calls.
    tracked = generate("dolphin", "guitar", "lantern", MLU_PATCHER_TRACK_CALLS="1", MLU_PATCHER_REPORT_DIR=reports)
    assert tracked == ascii(" dolphin guitar lantern" * 4)
    status = World(tmp_path).cli("status", "--from", reports, "--strict", "--format", "json", exits=1)
    # Whether GPT-2 on a CPU reaches the shipped head size patch depends on the release.
    problems = [problem for problem in json.loads(status.stdout)["problems"] if not problem.startswith("`mlu/")]
    assert problems == ["`words/unused` was never called"]


TOY = """
    import torch
    def act(x, *, by=1): return x + by
    compiled = torch.compile(act, backend="eager", fullgraph=True)
    class Base:
        def forward(self, x): return x + 1
        @property
        def size(self): return 1
    class Layer(Base):
        def scale(self, x, n=1): return x + n
    class Mixin(Base):
        def forward(self, x): return super().forward(x) + 1
    class Mixed(Layer, Mixin): ...

    @torch.library.custom_op("toy::op", mutates_args=())
    def op(x: torch.Tensor) -> torch.Tensor: return x + int(x.sum()) + 1
    op.register_fake(torch.empty_like)
"""
TOY_PATCHES = {
    "set/all.yaml": """
        patches:
          - {target: "toy:act", replacement: ".mine:act"}
          - {target: "toy:Layer.scale", replacement: ".mine:more", action: wrap}
          - {target: "toy:Layer.forward", replacement: ".mine:more", action: wrap}
          - {target: "toy:Layer.size", replacement: ".mine:more", action: wrap}
          - {target: "toy:op", replacement: ".mine:op"}
    """,
    "set/mine.py": """
        import toy
        SAVED = {"act": toy.act, "op": toy.op}
        def act(x, extra=100, *, by=1): return SAVED["act"](x, by=by) + extra
        def more(original): return lambda *args, **kwargs: original(*args, **kwargs) + 100
        def op(x): return SAVED["op"](x) + 100
    """,
}


def test_what_torch_holds_follows_a_patch_in_and_out(old_vllm, tmp_path):
    write_files(tmp_path, {"toy.py": TOY, **TOY_PATCHES})
    seen = old_vllm.run(SCRIPTS / "under_torch.py", tmp_path / "set", PYTHONPATH=tmp_path)
    assert seen == "{('applied', None)}\n{('applied', True)}"
