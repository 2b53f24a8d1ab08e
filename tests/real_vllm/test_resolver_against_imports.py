import json
from pathlib import Path

from mlu_patcher.analysis.names.resolver import Resolver
from mlu_patcher.analysis.names.symbols import shape_of
from mlu_patcher.releases.trees import Folder


def described(symbol):
    shape = shape_of(symbol.definition)
    parameters = [[parameter.name, parameter.optional] for parameter in shape.signature]
    return [shape.binding or "function", parameters, "async" in symbol.definition.flags, symbol.module]


def test_no_wrong_verdict_and_few_unresolved(vllm, tmp_path):
    vllm.run(Path(__file__).with_name("scripts") / "real_names.py", tmp_path / "names.json", MLU_PATCHER_DISABLE="all")
    rows = json.loads((tmp_path / "names.json").read_text())
    resolver = Resolver({"vllm": Folder(vllm.site_packages / "vllm")})
    wrong, unresolved = [], []
    for module, path, exists, function in rows:
        answer = resolver.resolve(module, path)
        functions = [described(symbol) for symbol in answer.symbols if symbol.kind == "function"]
        if answer.state == "unresolved" or (answer.state == "present" and answer.reason):
            unresolved.append((module, path, answer.reason))
        elif (answer.state == "present") != exists:
            wrong.append((module, path, exists, answer.reason))
        elif function and len(functions) == len(answer.symbols) and function not in functions:
            wrong.append((module, path, function, functions))
    print(f"vLLM {vllm.version}: {len(rows)} names, {len(wrong)} wrong, {len(unresolved)} unresolved")
    assert len(rows) > 2500 and wrong == []
    assert len(unresolved) <= 0.03 * len(rows), unresolved
