"""Findings about a patch that replaces or adds a whole module."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.files.facts import holds, module_in_word
from mlu_patcher.analysis.files.python_file import PythonFile
from mlu_patcher.analysis.names.resolver import Resolver, module_name
from mlu_patcher.analysis.release import Release
from mlu_patcher.check.findings import Finding
from mlu_patcher.check.patches import targets
from mlu_patcher.manifest.names import Target, no_package
from mlu_patcher.manifest.patch import Patch
from mlu_patcher.manifest.relations import Relations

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
    wanted = remember(("taken from", resolver.trees["vllm"].identity, name), partial(_taken_from, name, release))
    is_gone = {
        one: user
        for one, user in wanted
        if patched.resolver.resolve(own, [one]).state == patched.resolver.module(f"{name}.{one}").state == "missing"
        if not patched.is_added(Target(name, (one,))) and user not in patched.resolver.served
        if one in _names_taken(name, user, patched.resolver.text(user), resolver)  # Unless it is edited.
    }
    if is_gone:
        listed = ", ".join(f"`{one}` (in `{user}`)" for one, user in sorted(is_gone.items())[:_MOST_NAMED])
        advice = "define them, or change vLLM's module with `edits`"
        yield Finding(
            "kind-mismatch",
            f"the replacement module lacks what vLLM reads or imports from it: {listed}",
            advice,
            "replacement",
        )


def _taken_from(module: str, release: Release) -> list[tuple[str, str]]:
    """Each name that vLLM's other modules import or read from this one when they run, with each that does."""
    tree, resolver = release.resolver.trees["vllm"], release.resolver
    whole, last = (re.escape(name.encode()) for name in (module, module.rpartition(".")[2]))
    mention = re.compile(rb"\.%s import\b|%s\b|\bimport (?:\([^)]*|.*)\b%s\b" % (last, whole, last))
    users = {module_name(path): path for path in tree.paths if mention.search(tree.read(path))}
    return [
        (name, user)
        for user, path in users.items()
        if user != module
        for name in sorted(_names_taken(module, user, tree.text(path), resolver))
    ]


def _names_taken(module: str, user: str, text: str, upstream: Resolver) -> set[str]:
    path = upstream.file_of(user) or ""
    file = PythonFile(Path("vllm", path), "vllm", path, text)
    imports = (one for one in file.facts.imports if one.module == module)
    imported = {name for one in imports if file.run_by(one.line, one.column) is not None for name in one.path}
    read = {name.split(".")[module.count(".") + 1] for name in _names_read(file) if name.startswith(f"{module}.")}
    # What vLLM's own module lacks too, it sets from outside or does not reach.
    return imported | {name for name in read if upstream.resolve(module, [name]).state != "missing"}


def _names_read(file: PythonFile) -> Iterator[str]:
    """The dotted names that start at an import, with that written out. Not those that the code can do without."""
    origins = {(one.alias, one.scope): one.alias if one.binds_root else one.full_name for one in file.facts.imports}
    for use in file.facts.uses:
        root, *rest = use.chain.split(".")
        origin = origins.get((root, use.scope)) or module_in_word(root)
        rest = rest[:-1] if use.is_write or use.has_default else rest
        if origin and file.run_by(use.line, use.column) is not None:
            around = [one for one in file.facts.regions if holds(one.span, use.line, use.column)]
            is_tried = any(one.kind == "try" and "AttributeError" in one.caught for one in around)
            is_asked_for = any(repr(name) in one.text for one in around for name in rest)
            yield from () if is_tried or is_asked_for else [".".join([origin, *rest])]
