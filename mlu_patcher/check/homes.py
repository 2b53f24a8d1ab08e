"""Where a name that code uses has gone. Only evidence counts: a namesake alone is none."""

from mlu_patcher.check.targets import leads_for
from mlu_patcher.check.workspace import Workspace, is_vllm
from mlu_patcher.manifest.names import Target
from mlu_patcher.source.read.code import code_lines
from mlu_patcher.source.read.modules import module_name
from mlu_patcher.source.read.moves import Lead
from mlu_patcher.source.read.symbols import Symbol

_RELATED = 0.3  # A namesake whose code is this much alike is the same thing.
_THE_SAME = 0.75  # It takes this much to recognise it in a place where it was already.
_RENAMED = 0.9  # A function that is less alike than this, under another name, may well do another job.


def new_homes(wanted: Target, workspace: Workspace, baseline: Workspace | None) -> list[Target]:
    """Best first. `wanted` is not in the workspace."""
    old = baseline.target(wanted).symbol if baseline else None
    if baseline is None or old is None:
        return _only_namesakes(wanted, workspace)
    if not is_vllm(old.module):  # vLLM only imported it.
        return [Target(old.module, old.path)] if old.path and old.module != "builtins" else []
    defined_at = Target(old.module, old.path)
    if workspace.target(defined_at).state == "present":
        return [defined_at]
    if defined_at.is_module:
        return _module_homes(defined_at, workspace, baseline)
    if _is_its_modules_own(old, baseline) and not workspace.resolver.exists(old.module):
        modules = _module_homes(Target(old.module, ()), workspace, baseline)[:1]
        return [
            home for module in modules if workspace.target(home := Target(module.module, old.path)).state == "present"
        ]
    leads = leads_for(defined_at, workspace, baseline, far=False)
    return [lead.target for lead in leads if _is_evidence(lead, old, workspace, baseline)]


def _only_namesakes(wanted: Target, workspace: Workspace) -> list[Target]:
    """With no old code to compare, a variable counts only if its name is unique and it is no module's own."""
    homes = []
    leads = [lead for lead in workspace.tracer.trace(wanted) if lead.target.path == wanted.path] if wanted.path else []
    for lead in leads:
        symbol = workspace.target(lead.target).symbol
        if symbol and (symbol.kind != "value" or (len(leads) == 1 and not _is_its_modules_own(symbol, workspace))):
            homes.append(lead.target)
    return homes


def _is_evidence(lead: Lead, old: Symbol, workspace: Workspace, baseline: Workspace) -> bool:
    new = workspace.target(lead.target).symbol
    if new is None or len(new.path) != len(old.path) or _is_its_modules_own(old, baseline):
        return False
    earlier = baseline.target(lead.target).symbol
    was_there = earlier is not None and str(earlier) != str(old)
    is_in_another_class = old.path[:-1] != new.path[:-1]
    if is_in_another_class and (was_there or not lead.same_name or not _is_known_in(old.module, new, workspace)):
        return False
    if not lead.same_name and (new.kind != old.kind or lead.likeness < _RENAMED):
        return False
    if was_there or not lead.same_name:
        return lead.likeness >= _THE_SAME and (old.kind != "value" or lead.same_name)
    return lead.likeness >= _RELATED or workspace.tracer.is_unique(old.path[-1])


def _is_known_in(module: str, member: Symbol, workspace: Workspace) -> bool:
    """Whether the module that has lost a member names the class which has it now, or is gone itself."""
    return not workspace.resolver.exists(module) or member.path[0] in workspace.resolver.text(module)


def _is_its_modules_own(symbol: Symbol, workspace: Workspace) -> bool:
    """As a logger is, which every module makes for itself with the same words."""
    return symbol.kind == "value" and "__name__" in "".join(code_lines(workspace.resolver, symbol))


def _module_homes(module: Target, workspace: Workspace, baseline: Workspace) -> list[Target]:
    if leads := leads_for(module, workspace, baseline):
        return [lead.target for lead in leads]
    # A package's `__init__.py` says little, so it is known by the files in it.
    folder = module.module.partition(".")[2].replace(".", "/") + "/"
    files = {path.removeprefix(folder) for path in baseline.tracer.tree.paths if path.startswith(folder)}
    ending = f"/{module.module.rpartition('.')[2]}/__init__.py"
    tree = workspace.tracer.tree
    homes = []
    for path in tree.paths:
        if path.endswith(ending) and not baseline.tracer.tree.has_file(path):
            kept = [name for name in files if tree.has_file(path.removesuffix("__init__.py") + name)]
            if len(kept) > max(1, len(files) / 2):
                homes.append(Target(module_name(path), ()))
    return homes
