"""The authoring commands on real code: vllm-ascend's patches, and copies of all that vllm-mlu replaces."""

import ast
import json
import random
import re
from collections import Counter

import pytest

from mlu_patcher.analysis.loading import load_project
from mlu_patcher.analysis.release import Baselines, Release
from mlu_patcher.analysis.standalone_copy import copy_function
from mlu_patcher.rebase.variants import rebase
from mlu_patcher.releases.specs import Releases
from tests.support.ascend import download_ascend
from tests.support.vllm_mlu import write_copies
from tests.support.world import codes

pytestmark = pytest.mark.index


def assignments_into_vllm(package):
    """Found independently of `import`: top-level `name.attribute = ...`, where the name comes from vLLM."""
    for path in package.rglob("*.py"):
        body = ast.parse(path.read_bytes()).body
        imported = {
            alias.asname or alias.name.partition(".")[0]
            for node in body
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
            if (getattr(node, "module", None) or alias.name).partition(".")[0] == "vllm"
        }
        for node in body:
            is_attribute = isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Attribute)
            if is_attribute and ast.unparse(node.targets[0]).partition(".")[0] in imported:
                yield path.relative_to(package.parent).as_posix(), node.lineno


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize(
    ("version", "following", "count", "left"), [("0.11.0", "0.11.1", 26, 7), ("0.13.0", "0.14.0", 35, 14)]
)
def test_vllm_ascend(online, version, following, count, left):
    download_ascend(version, online.root)
    sites = set(assignments_into_vllm(online.root / "vllm_ascend"))
    command = ("import", "vllm_ascend", "--out", "patches", "--vllm", version, "--write", "--format", "json")
    result = json.loads(online.cli(*command).stdout)
    staying = sites - {(site["file"], site["line"]) for site in result["converted"]}
    assert len(sites) == count and staying <= {(site["file"], site["line"]) for site in result["left"]}
    reasons = [site["reason"] for site in result["left"] if (site["file"], site["line"]) in staying]
    assert all(
        re.search("has imported the original|ahead of its turn|by way of|only on demand|may ask before", one)
        for one in reasons
    )
    assert len(staying) == left == len(set(assignments_into_vllm(online.root / "vllm_ascend")))
    assert {patch["status"] for patch in online.check("--vllm", version)} == {"ok"}
    assert "error" in {patch["status"] for patch in online.check("--vllm", following, "--ignore-guards")}

    results = json.loads(online.cli("shrink", "--write", "--format", "json").stdout)["patches"]
    shrunk = {result["id"]: result for result in results if result["verdict"] == "shrunk"}
    assert shrunk and {patch["status"] for patch in online.check("--vllm", version)} == {"ok"}
    there = [patch for patch in online.check("--vllm", following, "--ignore-guards") if patch["id"] in shrunk]
    matching = [patch["id"] for patch in there if not {"edit-missing", "target-missing"} & set(codes(patch))]
    totals = {key: sum(result[key] for result in shrunk.values()) for key in ("lines_before", "lines_after", "edits")}
    edits_matching = sum(shrunk[name]["edits"] for name in matching)
    print(
        f"{version}: {len(shrunk)} of {len(results)} shrink, {totals}; {len(matching)} ({edits_matching} edits) match"
    )
    assert totals["lines_after"] < totals["lines_before"]


def edit(path, rng):
    """Add a marked statement at a random place in the copy's body."""
    lines = path.read_text().split("\n")
    function = ast.parse("\n".join(lines)).body[-1]
    statement = rng.choice(function.body[bool(ast.get_docstring(function)) :] or function.body)
    start = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())]) - 1
    lines[start:start] = ["    # Modified by the vendor.", f"    _vendor_edit = {path.stem!r}"]
    path.write_text("\n".join(lines))


def last_function(text):
    """Without its docstring and its imports, which may follow a move."""
    function = ast.parse(text).body[-1]
    function.body = function.body[bool(ast.get_docstring(function)) :]
    return [line for line in ast.unparse(function).split("\n") if not line.lstrip().startswith("from vllm")]


@pytest.mark.parametrize("version", ["0.13.0", "0.35.0"])
def test_rebasing_77_edited_copies_loses_no_edit(online, version):
    folder, rng, releases = write_copies(online.root / "patches"), random.Random(0), Releases()
    assert [patch["status"] for patch in online.check("--vllm", "0.11.2")] == ["ok"] * 77
    for path in sorted(folder.glob("*.py")):
        edit(path, rng)
    sources = {path: path.read_text() for path in folder.glob("*.py")}

    rebased = rebase(load_project([folder]), releases.one(version), Baselines(releases))
    rebased.changes.write()
    print(version, Counter(outcome.verdict for outcome in rebased.outcomes))
    assert sources == {path: path.read_text() for path in sources}
    release = Release(releases.one(version))
    for outcome in (outcome for outcome in rebased.outcomes if outcome.variant):
        replacement, own_line = outcome.variant.replacement, f"_vendor_edit = {outcome.patch.replacement.module[1:]!r}"
        text = (folder / f"{replacement.module[1:]}.py").read_text()
        assert "# Modified by the vendor." in text and text.count(own_line) == 1
        upstream = copy_function(release.resolver, release.target(outcome.variant.target).symbol, replacement.path[-1])
        assert last_function(text.replace(own_line, "")) == last_function(upstream.code)

    carried = {outcome.patch.id for outcome in rebased.outcomes if outcome.verdict != "manual"}
    old, new = (
        [patch for patch in online.check("--vllm", v) if patch["status"] != "skipped"] for v in ("0.11.2", version)
    )
    assert [patch["status"] for patch in old] == ["ok"] * 77
    assert {patch["id"] for patch in new} == carried and "error" not in {patch["status"] for patch in new}
    assert not rebase(load_project([folder]), releases.one(version), Baselines(releases)).changes.changed
