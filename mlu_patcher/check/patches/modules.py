"""Findings about a patch that replaces or adds a whole module."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.names.resolver import module_name
from mlu_patcher.analysis.release import Release
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.patches import targets
from mlu_patcher.manifest.names import no_package
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.relations import Relations
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.imports import imports_that_run

_MOST_NAMED = 8


def findings(
    patch: Patch, release: Release, relations: Relations, patched: Release, baseline: Release | None
) -> Iterator[Finding]:
    target = patch.target
    answer = release.target(target, patch)
    if answer.state == "unresolved" or (answer.symbol and answer.symbol.kind == "external"):
        reason = answer.reason or f"`{target.package}` is not installed here"
        yield Finding("unresolved", f"cannot tell whether `{target}` exists: {reason}")
        return
    problem = relations.presence_problem(patch, exists=answer.state == "present", added=False)
    if problem == "target-exists":
        yield targets.already_there(patch, answer, release)
    elif problem:
        yield targets.gone(target, answer.reason, release, baseline)
    elif (holder := _plain_module_above(target.module, release)) and holder not in patched.resolver.served:
        yield Finding("target-missing", no_package(holder, target.module))
    elif answer.state == "present" and target.package == "vllm":
        yield from _lacking_names(patch, release, patched)


def _plain_module_above(module: str, release: Release) -> str | None:
    parts, resolver = module.split("."), release.resolver
    above = (".".join(parts[:depth]) for depth in range(1, len(parts)))
    return next((name for name in above if resolver.package_of(name) != name), None)


def _lacking_names(patch: Patch, release: Release, patched: Release) -> Iterator[Finding]:
    assert patch.replacement is not None
    resolver, name = release.resolver, patch.target.module
    own = release.module_of(patch.replacement, patch)
    if not resolver.exists(own):
        return
    wanted = remember(("imported from", resolver.trees["vllm"].identity, name), partial(_imported_from, name, release))
    is_gone = {
        one: user
        for one, user in wanted
        if patched.resolver.resolve(own, [one]).state == patched.resolver.module(f"{name}.{one}").state == "missing"
        if one in _names_taken(name, patched.resolver.text(user), resolver.package_of(user))  # Unless it is edited.
    }
    if is_gone:
        listed = ", ".join(f"`{one}` (in `{user}`)" for one, user in sorted(is_gone.items())[:_MOST_NAMED])
        advice = "define them, or change vLLM's module with `edits`"
        yield Finding(
            "kind-mismatch", f"the replacement module lacks what vLLM imports from it: {listed}", advice, "replacement"
        )


def _imported_from(module: str, release: Release) -> list[tuple[str, str]]:
    """Each name that vLLM's other modules import from this one when they run, with each that does."""
    tree, resolver = release.resolver.trees["vllm"], release.resolver
    mention = re.compile(rb"\.%s import\b" % re.escape(module.rpartition(".")[2].encode()))
    users = {module_name(path): path for path in tree.paths if mention.search(tree.read(path))}
    return [
        (name, user)
        for user, path in users.items()
        if user != module
        for name in sorted(_names_taken(module, tree.text(path), resolver.package_of(user)))
    ]


def _names_taken(module: str, text: str, package: str) -> set[str]:
    with suppress(*syntax.UNPARSABLE):
        origins = imports_that_run(syntax.parse(text), package, in_functions=True)
        return {one.name for one in origins if one.module == module and one.name and one.name != "*"}
    return set()
