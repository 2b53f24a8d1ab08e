"""Editing a manifest in its text, so that comments and layout survive."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

import yaml

from mlu_patcher.authoring import yaml_splices
from mlu_patcher.authoring.file_text import with_lf
from mlu_patcher.authoring.yaml_layout import Layout, Part
from mlu_patcher.authoring.yaml_meaning import NULL, Contents, Keys, Meaning, contents_of
from mlu_patcher.authoring.yaml_writing import Entry, intended_keys
from mlu_patcher.editing.text import Splice
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest import document
from mlu_patcher.manifest.problems import ManifestError, Problem, short_path

# Each round settles one more link in a chain of anchors.
_MOST_ROUNDS = 2 * document.MAX_DEPTH


class Uneditable(PatchError):
    """An edit would change more than it is meant to. The text stays as it was."""


class ManifestText:
    """Each edit is read back, and must give exactly the intended meaning with all comments, or it raises Uneditable.

    An entry that would inherit a change through an anchor gets its old value written out.
    """

    def __init__(self, text: str, path: Path) -> None:
        self.path = path
        text = with_lf(text).removeprefix("\ufeff")
        document.parse(text, path, [])  # It explains mistakes, and refuses what is too large to follow.
        self._layout = Layout(text)

    @property
    def text(self) -> str:
        return self._layout.text

    def set_in_file(self, key: str, value: object) -> None:
        """Set a top-level key. None takes its meaning away."""
        goal = self._contents()
        _update(goal.file, key, value)
        self._edit([], goal)

    def set_in_patch(self, index: int, key: str, value: object) -> None:
        """Set a key of one entry. None takes its meaning away."""
        self.set_in_patches({index: {key: value}})

    def set_in_patches(self, values: Mapping[int, Entry]) -> None:
        """Set keys of many entries, by index, for the cost of one edit. What they all change, they go on sharing."""
        goal = self._contents()
        for index, keys in values.items():
            for key, value in keys.items():
                _update(goal.patches[index], key, value)
        self._edit([], goal)

    def insert_after(self, index: int, entry: Entry) -> None:
        """Add a patch after the one at `index`."""
        self.insert_after_each({index: entry})

    def insert_after_each(self, entries: Mapping[int, Entry]) -> None:
        """Add a patch after each of these, whose indexes are all those from before the edit."""
        goal, patches = self._contents(), self._patches(self._layout)[1]
        splices: list[Splice] = []
        for index in sorted(entries, reverse=True):
            splices += yaml_splices.insert_after(self._layout, patches, index, entries[index])
            goal.patches.insert(index + 1, intended_keys(entries[index]))
        self._edit(splices, goal)

    def append(self, entry: Entry) -> None:
        """Add a patch at the end."""
        key, patches = self._patches(self._layout)
        if patches.children:
            self.insert_after(len(patches.children) - 1, entry)
            return
        goal = self._contents()
        goal.patches.append(intended_keys(entry))
        self._edit(yaml_splices.first_entry(self._layout, key, patches, entry), goal)

    def exchange_in_patch(self, index: int, key: str, entry: Entry, comments: Sequence[str]) -> None:
        """Put other keys in the place of one. Refused if that is inherited, or others would inherit the change."""
        goal, mapping = self._contents(), self._patches(self._layout)[1].children[index]
        goal.patches[index].pop(key, None)
        goal.patches[index].update(intended_keys(entry))
        layout = self._spliced(self._layout, yaml_splices.exchange(self._layout, mapping, key, entry, comments))
        if contents_of(layout.root) != goal:
            self._refuse("an entry shares keys with others through an anchor")
        self._accept(layout)

    def _edit(self, splices: Iterable[Splice], goal: Contents) -> None:
        """Make the splices, and then set each key that is not yet as the goal has it."""
        layout = self._spliced(self._layout, splices)
        for _ in range(_MOST_ROUNDS):
            contents = contents_of(layout.root)
            if contents == goal:
                self._accept(layout)
                return
            if len(contents.patches) != len(goal.patches):
                break
            layout = self._spliced(layout, self._corrections(layout, contents, goal))
        self._refuse("the result would not mean what it should")

    def _corrections(self, layout: Layout, contents: Contents, goal: Contents) -> list[Splice]:
        """An entry that takes something from one that is being corrected waits, since it may then be right."""
        patches = self._patches(layout)[1]
        splices: list[Splice] = []
        changing: set[Part] = set()
        if values := _differences(contents.file, goal.file):
            return list(yaml_splices.set_keys(layout, layout.root, values, in_flow=False))
        for item, keys, wanted in zip(patches.children, contents.patches, goal.patches, strict=True):
            if not (values := _differences(keys, wanted)):
                continue
            parts = list(item.walk())
            if not any(part.source in changing for part in parts):
                splices += yaml_splices.set_keys(layout, item, values, in_flow=patches.flow)
                changing.update(parts)
        return splices

    def _spliced(self, layout: Layout, splices: Iterable[Splice]) -> Layout:
        pieces, position = [], 0
        for start, end, text in sorted(splices, key=lambda splice: splice[:2]):
            pieces += [layout.text[position:start], text]
            position = end
        if not pieces:
            return layout
        try:
            return Layout("".join([*pieces, layout.text[position:]]))
        except yaml.YAMLError:
            self._refuse("the result would not be valid YAML")

    def _accept(self, layout: Layout) -> None:
        lost = Counter(self._layout.comments()) - Counter(layout.comments())
        if lost:
            self._refuse(f"the comment `{next(iter(lost))}` would be lost")
        if layout is not self._layout and self._problems_in(layout.text) and not self._problems_in(self.text):
            self._refuse("the result would not be a valid manifest")
        self._layout = layout

    def _problems_in(self, text: str) -> list[Problem]:
        """As the runtime's own reader sees it, which minds a repeated key."""
        problems: list[Problem] = []
        try:
            document.parse(text, self.path, problems)
        except ManifestError as error:
            return error.problems
        return problems

    def _contents(self) -> Contents:
        return contents_of(self._layout.root)

    def _patches(self, layout: Layout) -> tuple[Part, Part]:
        pair = layout.root.own("patches")
        if pair is None or pair[1].kind == "alias":
            self._refuse("it has no `patches` list of its own")
        return pair

    def _refuse(self, reason: str) -> NoReturn:
        advice = "write it as a plain block list with no anchors, then run again"
        raise Uneditable(f"{short_path(self.path)} cannot be edited as it is laid out: {reason}\n{advice}") from None


def _update(keys: Keys, key: str, value: object) -> None:
    intended = intended_keys({key: value})
    if not intended:
        keys.pop(key, None)
    keys.update(intended)


def _differences(keys: Keys, wanted: Keys) -> dict[str, Meaning]:
    return {key: wanted.get(key, NULL) for key in {**wanted, **keys} if keys.get(key) != wanted.get(key)}
