"""Finding the files that may use one of a module's names. A wrong "unused" deletes code, so a likely use counts."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from pathlib import Path

from mlu_patcher.analysis.files.facts import Import
from mlu_patcher.analysis.files.python_file import PythonFile, dotted_names_in, words_outside_vllm

_IMPORTERS = {"import_module", "__import__", "modules"}  # With these, code can get a module by a computed name.
_WHOLE_MODULE = re.compile(r"""replacement["']?\s*:\s*["']?([\w.]+)(?![\w.:])""")


class UserSearch:
    """A project's Python and YAML, indexed by their words so that few files have to be parsed."""

    def __init__(self, files: Iterable[PythonFile], yaml_texts: Mapping[Path, str]) -> None:
        self._files = {file.path: file for file in files}
        self._modules = {file.module for file in self._files.values()}
        self._yaml = {path: re.sub(r"(?m)^\s*#.*", "", text) for path, text in yaml_texts.items()}
        self._with_word: dict[str, set[Path]] = defaultdict(set)
        self._taking_whole = cache(self._find_taking_whole)
        for path, file in self._files.items():
            for word in file.words:
                self._with_word[word].add(path)
        for path, text in self._yaml.items():
            for word in words_outside_vllm(text):
                self._with_word[word].add(path)

    def users_of(self, file: PythonFile, path: tuple[str, ...], seen: frozenset[Path] = frozenset()) -> Iterator[Path]:
        """The files that may use it, in order. `seen` holds those that a chain of star imports has led through."""
        renaming = (self._with_word[file.stem] & self._with_word["as"]).intersection(self._files)
        wanted = _Wanted(file, path, self._modules, [self._files[one] for one in renaming])
        for other in sorted(self._candidates(file, {file.stem, *wanted.aliases}, path) - seen - {file.path}):
            if other in self._yaml:
                yield from [other] if wanted.is_used_by_yaml(self._yaml[other]) else []
            elif wanted.is_used_by(user := self._files[other]):
                yield other
            elif path and any(one.name == "*" and wanted.may_be_module(one.module) for one in user.facts.imports):
                yield from [other] if path[0] in user.words else self.users_of(user, path, seen | {file.path})

    def _candidates(self, file: PythonFile, handles: set[str], path: tuple[str, ...]) -> set[Path]:
        """The files that have the words which a use needs. `handles` are the names that the module goes by."""
        naming = {one for word in handles for one in self._with_word[word]}
        if file.path.name == "__init__.py":  # `from . import name` does not spell out the package.
            below = self._with_word[path[0]] | self._with_star if path else self._files
            naming.update(one for one in below if one.is_relative_to(file.path.parent))
        if not path:
            return naming
        with_name = self._with_word[path[0]] & naming.union(*(self._with_word[word] for word in _IMPORTERS))
        return with_name.union(naming & self._with_star, *map(self._taking_whole, handles))

    def _find_taking_whole(self, word: str) -> set[Path]:
        """The files in which a module's name stands without a part of it being picked."""
        alone = re.compile(rf"\b{re.escape(word)}\b(?![.:]\w|\s+import\b)")
        texts = (
            (one, self._yaml[one] if one in self._yaml else self._files[one].text) for one in self._with_word[word]
        )
        return {one for one, text in texts if alone.search(text)}

    @cached_property
    def _with_star(self) -> set[Path]:
        return {path for path, file in self._files.items() if re.search(r"import[\s\\]*\*", file.text)}


class _Wanted:
    """A path in a module, such as a class's method. An empty one stands for the module itself."""

    def __init__(self, file: PythonFile, path: tuple[str, ...], modules: set[str], importers: list[PythonFile]) -> None:
        self._file, self._path, self._modules = file, path, modules
        imports = (one for other in importers for one in other.facts.imports if not one.binds_root)
        # The other names under which a third file may take the module from one that imports it.
        self.aliases = {one.alias for one in imports if self.may_be_module(one.full_name)} - {file.stem}

    @property
    def _own_imports(self) -> list[Import]:
        return [one for one in self._file.facts.imports if (one.alias,) == self._path]

    @cached_property
    def _is_submodule(self) -> bool:
        """Whether the name is that of a package's submodule, and the package gives it no other meaning."""
        submodule = ".".join([self._file.module, *self._path[:1]])
        if not self._path or submodule not in self._modules:
            return False
        return self._path[0] not in self._file.facts.names or {one.full_name for one in self._own_imports} == {
            submodule
        }

    @cached_property
    def _is_from_elsewhere(self) -> bool:
        """Whether it is a library's. Code that imports by a computed name is after the plugin's own objects."""
        own = self._own_imports
        return bool(own) and all(one.module not in self._modules or not one.name for one in own)

    def may_be_module(self, name: str) -> bool:
        """Whether a dotted name may be the module's. A loose file is imported under other names than it has here."""
        is_unknown = name not in self._modules and name.partition(".")[0] != "vllm"
        owner, _, last = name.rpartition(".")  # A module may have a function of its own name.
        return name == self._file.module or (is_unknown and last == self._file.stem and owner != self._file.module)

    def is_used_by(self, user: PythonFile) -> bool:
        facts = user.facts
        if facts.problem:
            return True
        imported = [rest for one in facts.imports for rest in self._after_module(one.full_name.split("."))]
        in_code = [rest for name in _full_names_in(user) for rest in self._after_module(name)]
        strings = user.names_in_strings if user.words.issuperset(self._path[:1]) else set()  # They take a parse.
        in_strings = [rest for name in strings for rest in self._after_module(name)]
        if not self._path:
            return bool(imported or in_code or in_strings)
        name, attributes = self._path[0], {attribute for _, attribute in facts.attributes}
        if self._is_submodule:  # An import would load it anyway.
            is_attribute = name in attributes and any(rest[:1] == (name,) for rest in in_code)
            return is_attribute or f"{self._file.stem}:{name}" in user.text
        if () in in_code or any(rest[:1] == (name,) for rest in [*imported, *in_code, *in_strings]):
            return True  # Whoever is handed the whole module may use any of it.
        imports_by_name = bool({"import_module", "__import__"} & user.words) or ("sys", "modules") in facts.attributes
        is_named = (name,) in strings and name not in facts.names
        if name not in attributes and not is_named:
            return False
        return () in in_strings or (imports_by_name and not self._is_from_elsewhere)

    def is_used_by_yaml(self, text: str) -> bool:
        """By a reference such as `.module:Class.method`, or through the module in the code of an edit."""
        if self._is_submodule:
            return f"{self._file.stem}:{self._path[0]}" in text
        path, names = self._path, dotted_names_in(text)
        rests = [rest for name in names if len(name) > 1 for rest in self._after_module(name)]
        rests += [()] if (self._file.module,) in names else []
        if any(not path or (rest and rest[: len(path)] == path[: len(rest)]) for rest in rests):
            return True
        is_served = any(map(self.may_be_module, _WHOLE_MODULE.findall(text)))
        return is_served or (() in rests and any(path[0] in name for name in names))

    def _after_module(self, name: Sequence[str]) -> Iterator[tuple[str, ...]]:
        """What follows the module in a dotted name, for each place where the name may have it."""
        if self._file.stem not in name and self._file.module not in name and self.aliases.isdisjoint(name):
            return
        for end, part in enumerate(name, 1):
            is_alias = part in self.aliases and end > 1 and name[0] != "vllm"
            if is_alias or (part in (self._file.stem, self._file.module) and self.may_be_module(".".join(name[:end]))):
                yield tuple(name[end:])


@lru_cache(maxsize=1024)
def _full_names_in(file: PythonFile) -> set[tuple[str, ...]]:
    """The dotted names in its code that start at an import, with that written out."""
    origins = defaultdict(list)
    for one in file.facts.imports:
        origins[one.alias].append(one.alias if one.binds_root else one.full_name)
    names: set[tuple[str, ...]] = set()
    for chain in {use.chain for use in [*file.facts.uses, *file.facts.reads]}:
        root, *rest = chain.split(".")
        starts = origins.get(root) or [f"{star[:-1]}{root}" for star in origins["*"]]
        names.update((*start.split("."), *rest) for start in starts)
    return names
