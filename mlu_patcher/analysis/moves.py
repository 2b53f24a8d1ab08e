"""Where a name of vLLM's went. `find_move` is the one answer, and every threshold for it is here."""

import ast
import difflib
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice, pairwise
from typing import Literal, NamedTuple

from mlu_patcher.analysis import code
from mlu_patcher.analysis.cache import remember
from mlu_patcher.analysis.names.resolver import module_name
from mlu_patcher.analysis.names.symbols import Symbol
from mlu_patcher.analysis.release import Release, is_vllm
from mlu_patcher.manifest.names import Target, parse_target
from mlu_patcher.pycode import syntax
from mlu_patcher.pycode.scopes import global_names
from mlu_patcher.pycode.syntax import last_name

# The likeness of two pieces of code goes from 0 to 1.
_UNRELATED = 0.2  # Code that is no more alike than this only shares the name.
_RELATED = 0.3  # Enough for code that has kept its name, in a new place.
ALIKE = 0.5  # Enough for a guess under another name.
_THE_SAME = 0.75  # Enough for code that has kept its name, in a place where the old release had that name too.
_CONVINCING = 0.8  # Code with the same name that is more alike than this ends the search.
_RENAMED = 0.9  # A function that is less alike than this, under another name, may well do another job.
_CLEAR_LEAD = 0.2  # Over the next candidate, for the best one to be certain.
_FEW = 12  # With more definitions than this, a name alone says nothing.
_TOO_COMMON = 5 * _FEW  # With more than this, they are not even compared.
_SMALL = 6  # A body with fewer pairs of words than this looks like too many others.
_LARGE_TREE = 200  # Files.
_MOST_MOVES = 3


class Move(NamedTuple):
    """A place where a name may be now. Only a `certain` move may rewrite code; `check` follows a `likely` one too."""

    target: Target
    evidence: Literal["certain", "likely", "guess"]
    likeness: float = 0  # To the old code.


def find_move(name: Target, old: Release | None, new: Release) -> Move | None:
    """The best answer for a name that `new` lacks."""
    return next(iter(find_moves(name, old, new)), None)


def certain_move(name: Target, old: Release | None, new: Release) -> Target | None:
    move = find_move(name, old, new)
    return move.target if move and move.evidence == "certain" else None


def likely_moves(name: Target, old: Release | None, new: Release) -> list[Target]:
    """Best first, with the certain one."""
    return [move.target for move in find_moves(name, old, new) if move.evidence != "guess"]


def find_moves(name: Target, old: Release | None, new: Release) -> list[Move]:
    """Best first. An entry of a table moves with its table, and a member with its class."""
    if name.package != "vllm":
        return []
    if name.key is not None:
        table = replace(name, key=None)
        moves = find_moves(table, old, new) if new.target(table).state == "missing" else []
        return [move._replace(target=replace(move.target, key=name.key)) for move in moves]
    was = old.target(name) if old else None
    if old is None or was is None or was.symbol is None:
        return _by_name_alone(name, new)
    is_chosen = len(set(map(str, was.symbols))) > 1  # As by the platform. No one of them stands for the name.
    is_tied = is_chosen or _is_per_module(was.symbol, old)
    with_its_owner = _with_its_owner(name, old, new) if len(name.path) > 1 or (name.path and is_tied) else []
    if with_its_owner or was.inherited or is_tied:
        return with_its_owner or (_by_name_alone(name, new) if is_chosen else [])
    defined_at = Target(was.symbol.module, was.symbol.path)
    if not is_vllm(defined_at.module):  # vLLM only imported it.
        return [Move(defined_at, "certain", 1)] if defined_at.path and defined_at.module != "builtins" else []
    if defined_at != name and new.target(defined_at).state == "present":
        return [Move(defined_at, "certain", 1)]
    moves = _of_module(defined_at, old, new) if defined_at.is_module else _of_definition(was.symbol, old, new)
    # A method of a class that has gone without a trace is like those of many others.
    owner = replace(defined_at, path=defined_at.path[:1])
    has_lost_its_class = len(defined_at.path) > 1 and new.target(owner).state == "missing"
    return moves if has_lost_its_class else _with_certainty(moves, defined_at, old, new)


def similar_code(target: Target, old_code: str, old: Release | None, new: Release) -> list[Move]:
    """Other definitions that have the target's name or much of its old code, best first. Each is only a guess."""
    key = ("similar", new.search.tree.identity, str(target), old_code, old.search.tree.identity if old else "")
    found = remember(key, lambda: _MoveSearch(target, old_code, old, new).run())
    return [Move(parse_target(name), "guess", likeness) for name, likeness in found]


def certain_new_name(name: str, was: Symbol, now: Symbol, old: Release, new: Release) -> str | None:
    """For a parameter or a member of one definition. A new name in its place is not enough: one may go as one comes."""
    old_lines, new_lines = old.resolver.lines_of(was), new.resolver.lines_of(now)
    renamed = code.word_in_place_of(name, old_lines, new_lines)
    if renamed is None:
        return None
    member, successor = (
        release.resolver.resolve(owner.module, (*owner.path, word)).symbol
        for release, owner, word in ((old, was, name), (new, now, renamed))
    )
    if was.kind == "class" and member and member.kind == "function":
        if successor is None or not code.same_code(old.resolver.lines_of(member), new.resolver.lines_of(successor)):
            return None
        if _is_substantial(old.resolver.lines_of(member)):
            return renamed
    if _is_used_otherwise(name, renamed, old, new):
        return None
    is_used_alike = _has_a_telling_use(name, old_lines, defines_it=True)
    if is_used_alike or _docs_of(name, old_lines) & _docs_of(renamed, new_lines):
        return renamed
    return renamed if _is_renamed_by_its_users(name, renamed, was.module, old, new) else None


def _is_used_otherwise(name: str, renamed: str, old: Release, new: Release) -> bool:
    """Whether a use has changed along with the name, as one does for the opposite setting or another unit."""
    for path in _files_with(name, renamed, old, new):
        before, after = (code.words_of(one.search.tree.text(path).split("\n")) for one in (old, new))
        if name not in after and renamed not in before:
            was, now = ({*map(tuple, code.contexts_of(*one))} for one in ((before, name), (after, renamed)))
            if was - now and now - was:
                return True
    return False


def _has_a_telling_use(name: str, lines: list[str], *, defines_it: bool) -> bool:
    """Not as in `self.name = name` or `f(name)`, which would hand on any other value in the same way."""
    under_its_own_name = rf"\b{name}\s*(?::[^=\n]*)?=\s*(?:\w+\.)*{name} *(?=[,)]|$)"
    as_argument_or_parameter = rf"[(,]\s*{name}\s*(?=[,):])"
    text = re.sub(under_its_own_name, "", code.without_prose("\n".join(lines)), flags=re.MULTILINE)
    if defines_it:  # The first mention is then the definition.
        text = re.sub(rf"\b{name}\b", "", text, count=1)
    text = re.sub(as_argument_or_parameter, "", text)
    return name in code.words_of([text])


def _is_substantial(lines: list[str]) -> bool:
    """Whether a definition has more of a body than a stub, which is like many others."""
    body = getattr(code.statement_of(lines), "body", ())
    text = "\n".join(ast.unparse(node) for node in body if not syntax.is_text_statement(node))
    return len(code.words_of([text])) >= _SMALL


def _docs_of(name: str, lines: list[str]) -> set[str]:
    """The docstrings in a definition that are about this name, with the name itself left out."""
    statement, found = code.statement_of(lines) or ast.Pass(), []
    body: list[ast.stmt] = getattr(statement, "body", [])
    for node, following in pairwise([statement, *body, ast.Pass()]):
        if isinstance(node, syntax.Defining):
            docstring = ast.get_docstring(node) or ""
            found += [docstring] if node.name == name or re.search(rf"\b{name}\b", docstring) else []
        elif isinstance(following, ast.Expr) and name in syntax.bound_names([node]):  # As vLLM documents a field.
            found.append(syntax.text_of(following.value) or "")
    return {" ".join(re.sub(rf"\b{name}\b", "", text).split()) for text in found} - {""}


def _is_renamed_by_its_users(name: str, renamed: str, module: str, old: Release, new: Release) -> bool:
    """Whether code of vLLM's outside the definition has exchanged the one name for the other."""
    for path in _files_with(name, renamed, old, new):
        old_lines, new_lines = (one.search.tree.text(path).split("\n") for one in (old, new))
        has_a_use = _has_a_telling_use(name, old_lines, defines_it=module_name(path) == module)
        if has_a_use and code.word_in_place_of(name, old_lines, new_lines) == renamed:
            return True
    return False


def _with_its_owner(name: Target, old: Release, new: Release) -> list[Move]:
    """For a member of a class that is gone, or a name that is tied to its module."""
    owner = Target(name.module, name.path[:-1])
    if new.target(owner).state != "missing":
        return []
    moves = find_moves(owner, old, new)
    members = [move._replace(target=Target(move.target.module, (*move.target.path, name.name))) for move in moves]
    is_there = [move for move in members if new.target(move.target).state == "present"]
    # The class is certain to be another one, which has lost the member.
    return [] if moves and moves[0].evidence == "certain" and members[0] not in is_there else is_there


def _by_name_alone(name: Target, new: Release) -> list[Move]:
    """With no old code to compare, a variable is likely only if its name is unique."""
    found = similar_code(name, "", None, new) if name.path else []
    same_path = [move for move in found if move.target.path == name.path]
    likely = []
    for move in same_path:
        symbol = new.target(move.target).symbol
        if symbol and (symbol.kind != "value" or (len(same_path) == 1 and not _is_per_module(symbol, new))):
            likely.append(move)
    return [*(move._replace(evidence="likely") for move in likely), *(move for move in found if move not in likely)]


def _of_definition(was: Symbol, old: Release, new: Release) -> list[Move]:
    old_code = "\n".join(code.code_lines(old.resolver, was))
    found = similar_code(Target(was.module, was.path), old_code, old, new)
    likely = [move for move in found if _is_likely(move, was, old, new)]
    guesses = [move for move in found if move not in likely and move.likeness >= _likeness_for_a_guess(move, was)]
    return [*(move._replace(evidence="likely") for move in likely), *guesses]


def _likeness_for_a_guess(move: Move, was: Symbol) -> float:
    return _UNRELATED if move.target.path == was.path else ALIKE


def _is_likely(move: Move, was: Symbol, old: Release, new: Release) -> bool:
    found = new.target(move.target).symbol
    if found is None or len(found.path) != len(was.path):
        return False
    earlier = old.target(move.target).symbol
    was_there = earlier is not None and str(earlier) != str(was)
    has_its_name = move.target.name == was.path[-1]
    if was.path[:-1] != found.path[:-1] and (was_there or not has_its_name or not _is_known_in(was.module, found, new)):
        return False
    if not has_its_name:
        return found.module == was.module and found.kind == was.kind != "value" and move.likeness >= _RENAMED
    if was_there:
        return move.likeness >= _THE_SAME
    return move.likeness >= _RELATED or _is_unique(was.path[-1], new)


def _with_certainty(moves: list[Move], name: Target, old: Release, new: Release) -> list[Move]:
    """A move is certain if the name and the code have gone there, with no close rival, or only the name has changed."""
    likely = [move for move in moves if move.evidence == "likely"]
    rivals = [move for move in likely if last_name(str(move.target)) == last_name(str(name))]
    if not rivals:
        rivals = [move for move in likely if _is_only_renamed(name, move.target, old, new)]
    if not rivals:
        return moves
    best, *others = sorted(rivals, key=lambda move: -move.likeness)
    has_a_close_rival = any(best.likeness - other.likeness < _CLEAR_LEAD for other in others)
    if has_a_close_rival or _only_has_its_name(name, best, old, new) or code_went_to(name, best.target, old, new):
        return moves
    return [best._replace(evidence="certain"), *(move for move in moves if move is not best)]


def code_went_to(name: Target, now: Target, old: Release, new: Release) -> Target | None:
    """The new name of a class's or function's code, where its old name, which is at `now`, has gone to other code."""
    was, found = old.target(name).symbol, new.target(now).symbol
    if was is None or found is None or was.kind not in ("class", "function") or name.name != now.name:
        return None
    old_code, new_code = "\n".join(old.resolver.lines_of(was)), "\n".join(new.resolver.lines_of(found))
    if old_code == new_code:
        return None
    before, after = code.profile(old_code), code.profile(new_code)
    likeness = code.likeness(before, after)
    if likeness > _CONVINCING or after.total() >= before.total():
        return None
    # A new base that has taken over the code still gives it to the name.
    bases = {str(one) for one in new.resolver.classes.source_ancestors(found)} if found.kind == "class" else set()
    for rival, _, its_likeness in similar_code(name, old_code, old, new):
        is_another = rival.name != name.name and str(rival) not in bases and rival.name not in new_code
        if is_another and its_likeness >= likeness + _CLEAR_LEAD:
            return rival
    return None


def _only_has_its_name(name: Target, move: Move, old: Release, new: Release) -> bool:
    """Whether it is other code, unrelated or there in the old release already, that vLLM does not use in its place."""
    was, found, earlier = old.target(name).symbol, new.target(move.target).symbol, old.target(move.target).symbol
    if name.is_module or was is None or found is None:
        return False
    # A twin may be in another device's module: code that was there already, or a constant among other imports.
    needs_more = was.kind == "value" and _needs_further_packages(was, found, old, new)
    may_be_a_twin = needs_more or (earlier is not None and str(earlier) != str(was))
    if not may_be_a_twin and code.same_code(code.code_lines(old.resolver, was), code.code_lines(new.resolver, found)):
        return False
    if was.kind == "class" and move.likeness <= _UNRELATED:  # What subclasses or makes the one will not fit the other.
        return True
    is_other_code = may_be_a_twin or move.likeness < _RELATED
    return is_other_code and not _is_followed_by_its_users(was, found, old, new)


def _needs_further_packages(was: Symbol, found: Symbol, old: Release, new: Release) -> bool:
    further = new.resolver.imported_packages(found.module) - old.resolver.imported_packages(was.module)
    return bool(further - {"vllm", *sys.stdlib_module_names})


def _is_followed_by_its_users(was: Symbol, found: Symbol, old: Release, new: Release) -> bool:
    """Whether a module of vLLM's that imported the one now imports the other."""
    for path in _files_with(was.path[0], found.path[0], old, new):
        before, after = (one.resolver.resolve(module_name(path), was.path).symbol for one in (old, new))
        if (str(before), str(after)) == (str(was), str(found)):
            return True
    return False


def _files_with(old_word: str, new_word: str, old: Release, new: Release) -> Iterator[str]:
    """Those that had the one word, and have the other."""
    before, after = old.search.tree, new.search.tree
    for path in filter(before.has_file, after.paths):
        if new_word.encode() in after.read(path) and old_word.encode() in before.read(path):
            yield path


def _is_only_renamed(name: Target, renamed: Target, old: Release, new: Release) -> bool:
    """Whether it has the same code, in which each name means what it did. For a module, each of its definitions."""
    if name.is_module:
        paths = [path for path in old.search.blocks(old.resolver.file_of(name.module) or "") if len(path) == 1]
        pairs = ((Target(name.module, path), Target(renamed.module, path)) for path in paths)
        return bool(paths) and all(_has_the_same_code(*pair, old, new) for pair in pairs)
    was, found = old.target(name).symbol, new.target(renamed).symbol
    if was is None or found is None or not _has_the_same_code(name, renamed, old, new):
        return False
    lines = old.resolver.lines_of(was)
    has_its_docs = _docs_of(name.name, lines) & _docs_of(renamed.name, new.resolver.lines_of(found))
    return (
        _is_substantial(lines)
        or bool(has_its_docs)
        or _is_renamed_by_its_users(name.name, renamed.name, was.module, old, new)
    )


def _has_the_same_code(name: Target, other: Target, old: Release, new: Release) -> bool:
    was, found = old.target(name).symbol, new.target(other).symbol
    if was is None or found is None:
        return False
    lines = [re.sub(rf"\b{name.name}\b", other.name, line) for line in code.code_lines(old.resolver, was)]
    if not code.same_code(lines, code.code_lines(new.resolver, found)):
        return False
    for word in global_names(code.statement_of(lines) or ast.Pass()) - {other.name}:
        before, after = (
            old.resolver.reference(was.module, word).symbol,
            new.resolver.reference(found.module, word).symbol,
        )
        if before and after and last_name(str(before)) != last_name(str(after)):
            return False
    return True


def _is_known_in(module: str, member: Symbol, new: Release) -> bool:
    """Whether the module that has lost a member names the class which has it now, or is gone itself."""
    return not new.resolver.exists(module) or member.path[0] in new.resolver.text(module)


def _is_per_module(symbol: Symbol, release: Release) -> bool:
    """Whether every module makes such a variable for itself with the same words, as with a logger."""
    return symbol.kind == "value" and "__name__" in "".join(code.code_lines(release.resolver, symbol))


def _is_unique(name: str, release: Release) -> bool:
    search = release.search
    return bool(remember(("unique", search.tree.identity, name), lambda: len(search.catalog.files_defining(name)) == 1))


def _of_module(module: Target, old: Release, new: Release) -> list[Move]:
    text = old.resolver.text(module.module)
    key = ("module move", new.search.tree.identity, module.module, text, old.search.tree.identity)
    found = remember(key, lambda: _files_like(module.module, old, new) or _packages_like(module.module, old, new))
    return [Move(Target(name, ()), "likely", likeness) for name, likeness in found]


def _files_like(module: str, old: Release, new: Release) -> list[tuple[str, float]]:
    """The new files that are most like a module, of those with its name or with a name that it defined."""
    tree, text = new.search.tree, old.resolver.text(module)
    files = {file for file in tree.paths if last_name(module_name(file)) == last_name(module)}
    for path in list(old.search.blocks(old.resolver.file_of(module) or ""))[:_TOO_COMMON]:
        definitions = new.search.catalog.files_defining(path[-1])
        files.update(file for file, _ in definitions if len(definitions) <= _FEW)
    fresh = [file for file in sorted(files) if text and not old.search.tree.has_file(file)]
    likenesses = {module_name(file): code.likeness(code.profile(text), code.profile(tree.text(file))) for file in fresh}
    alike = [pair for pair in likenesses.items() if pair[1] >= ALIKE]
    return sorted(alike, key=lambda pair: -pair[1])[:_MOST_MOVES]


def _packages_like(package: str, old: Release, new: Release) -> list[tuple[str, float]]:
    """A package's `__init__.py` says little, so it is known by the files in it."""
    folder = package.partition(".")[2].replace(".", "/") + "/"
    files = {path.removeprefix(folder) for path in old.search.tree.paths if path.startswith(folder)}
    found = []
    for path in new.search.tree.paths:
        if path.endswith(f"/{last_name(package)}/__init__.py") and not old.search.tree.has_file(path):
            kept = [name for name in files if new.search.tree.has_file(path.removesuffix("__init__.py") + name)]
            if len(kept) > max(1, len(files) / 2):
                found.append((module_name(path), len(kept) / len(files)))
    return found


class _MoveSearch:
    """Looks by name first, and by body if nothing with that name is much like the old code."""

    def __init__(self, target: Target, old_code: str, old: Release | None, new: Release) -> None:
        self.target, self.old, self.search = target, old, new.search
        self.old_size = len(old_code)
        self.old_profile = code.profile(old_code)
        self.same_name = self.search.catalog.files_defining(target.name)
        self.likeness: dict[Target, float] = {}

    def run(self) -> list[tuple[str, float]]:
        files = self._defining_files()
        for file in files:
            self._consider(file, self.target.path)
        if len(self.same_name) <= _TOO_COMMON:
            for file, path in self.same_name:
                self._consider(file, path)
        if self.old_profile and max(self.likeness.values(), default=0) <= _CONVINCING:
            self._search_by_body(files)
        ranked = sorted(self.likeness, key=lambda candidate: (-self._score(candidate), str(candidate)))
        confirmed = (found for found in ranked if self.search.resolver.resolve(found.module, found.path).symbols)
        return [(str(found), self.likeness[found]) for found in islice(confirmed, _MOST_MOVES)]

    def _defining_files(self) -> list[str]:
        """Those that define the first name of the target's path at their top level."""
        files = [file for file, path in self.search.catalog.files_defining(self.target.path[0]) if len(path) == 1]
        if len(files) <= _FEW:
            return files
        # Every module has a `logger`, so the module's own name must match too.
        return [file for file in files if last_name(module_name(file)) == last_name(self.target.module)]

    def _search_by_body(self, defining_files: list[str]) -> None:
        own_file = self.search.resolver.file_of(self.target.module)
        for file in {*defining_files[:3], *filter(None, [own_file]), *self._files_with_its_words()}:
            for path, text in self.search.blocks(file).items():
                if self.old_size / 4 < len(text) < self.old_size * 4 + 400:
                    self._consider(file, path)

    def _consider(self, file: str, path: tuple[str, ...]) -> None:
        candidate = Target(module_name(file), path)
        if not self._may_have_moved_to(candidate, file):
            return
        likeness: float = 0
        if self.old_profile:
            likeness = code.likeness(self.old_profile, code.profile(self.search.blocks(file).get(path, "")))
        if self._matches_by_name(path, likeness) or self._matches_by_body(path, likeness):
            self.likeness[candidate] = likeness

    def _may_have_moved_to(self, candidate: Target, file: str) -> bool:
        """What the old release had in the same place, under another name, did not move there."""
        is_importable = all(part.isidentifier() for part in candidate.module.split("."))
        if candidate == self.target or not is_importable:
            return False
        if candidate.path == self.target.path or self.old is None:
            return True
        return candidate.path not in self.old.search.blocks(file)

    def _matches_by_name(self, path: tuple[str, ...], likeness: float) -> bool:
        if path == self.target.path:
            return True
        is_rare_name = path[-1] == self.target.name and len(self.same_name) <= _FEW
        return is_rare_name and (not self.old_profile or likeness > _UNRELATED)

    def _matches_by_body(self, path: tuple[str, ...], likeness: float) -> bool:
        if self.old_profile.total() >= _SMALL:
            return likeness >= ALIKE
        return likeness == 1 and path[-1] != self.target.name

    def _score(self, candidate: Target) -> float:
        name_bonus = 0.0
        if candidate.path == self.target.path:
            name_bonus += 0.5
        if candidate.name == self.target.name:
            name_bonus += 0.2
        nearness = difflib.SequenceMatcher(None, self.target.module, candidate.module).ratio()
        return self.likeness[candidate] + name_bonus + 0.1 * nearness

    def _files_with_its_words(self) -> list[str]:
        """The smallest files that use the old code's longest words, or all but one of them."""
        words = self._longest_words()
        if not words:
            return []
        ranked = []
        for file in self._nearby_files():
            data = self.search.tree.read(file)
            # Stopping at the second absent word spares most files the other searches.
            absent = list(islice((word for word in words if word not in data), 2))
            if len(absent) < min(2, len(words)):
                ranked.append((len(absent), len(data), file))
        return [file for _, _, file in sorted(ranked)[:8]]

    def _longest_words(self) -> list[bytes]:
        words = {word for word in chain.from_iterable(self.old_profile) if re.match(r"\w", word)}
        return [word.encode() for word in sorted(words, key=lambda word: (-len(word), word))[:5]]

    def _nearby_files(self) -> list[str]:
        """In a large tree, only those in the target's subpackage."""
        parts = self.target.module.split(".")
        paths = self.search.tree.paths
        prefix = parts[1] if len(parts) > 2 and len(paths) > _LARGE_TREE else ""
        return [path for path in paths if path.startswith(prefix)]
