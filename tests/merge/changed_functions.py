"""Random functions that can be run, and changes to them. Two sides' changes combine on the model, with no merger."""

import re
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count, dropwhile, pairwise, product
from random import Random
from textwrap import indent

OURS, THEIRS = "own", "new"
VERBS = ("load", "pad", "gather", "scale", "split", "embed", "sample", "route")
KEYWORDS = ("dim", "dtype", "device", "out")
VARIABLES = ("hidden", "logits", "mask", "slots")
ATTRIBUTES = ("self.size", "self.step")
PARAMETERS = ("tokens", "eager", "cached")
RETURN = "return {}"
EXITS = (RETURN, "continue", "break")


class Incompatible(Exception):
    """No function has both changes."""


@dataclass(eq=False)
class Line:
    number: int
    form: str  # With `{}` for its call, or for its only argument if it has no callee.
    callee: str = ""
    arguments: dict = field(default_factory=dict)  # By position or by keyword. None for one that is removed.
    blocks: dict = field(default_factory=dict)  # By the keyword above each; "" for the first.
    authors: set = field(default_factory=set)  # The sides that have added or changed it.
    removed_by: set = field(default_factory=set)  # It stays in its block, where it marks a place for the other side.

    @property
    def text(self):
        given = sorted(self.arguments.items(), key=lambda item: isinstance(item[0], str))
        items = ", ".join(f"{slot}={value}" if isinstance(slot, str) else value for slot, value in given if value)
        text = self.form.format(f"{self.callee}({items})" if self.callee else items)
        for keyword, block in self.blocks.items():
            text += f"\n{keyword}:\n{text_of(block)}" if keyword else f":\n{text_of(block)}"
        return text


def present(block):
    return [line for line in block if not line.removed_by]


def text_of(block):
    return indent("\n".join(line.text for line in present(block)) or "pass", "    ")


def lines_in(block):
    for line in block:
        yield line
        for inner in line.blocks.values():
            yield from lines_in(inner)


@dataclass
class Function:
    root: Line
    parameters: list
    spellings: dict = field(default_factory=dict)
    leans_back: bool = True  # Whether a new line belongs with the one before it, or with the one after.

    @property
    def text(self):
        text = f"def forward(self, {', '.join(self.parameters)}){self.root.text}\n"
        return re.sub(r"\w+", lambda word: self.spellings.get(word[0], word[0]), text)

    def line(self, number):
        return next(line for line in lines_in([self.root]) if line.number == number)

    def block_with(self, numbers):
        """The innermost one."""
        blocks = [block for line in lines_in([self.root]) for block in line.blocks.values()]
        return [block for block in blocks if numbers <= {line.number for line in lines_in(block)}][-1]


@dataclass
class Gap:
    holder: Line
    keyword: str
    before: list
    after: list
    names: list  # Those that have a value there.
    is_in_loop: bool


def gaps_in(holder, names, is_in_loop=False):
    """Those that can be reached."""
    if holder.form.startswith("for"):
        names, is_in_loop = [*names, "item"], True
    for keyword, block in holder.blocks.items():
        lines, known = present(block), names
        for position in range(len(lines) + 1):
            yield Gap(holder, keyword, lines[:position], lines[position:], known, is_in_loop)
            for line in lines[position : position + 1]:
                yield from gaps_in(line, known, is_in_loop)
                known = [*known, *re.findall(r"^(\w+) = \{", line.form)]
            if position < len(lines) and lines[position].form in EXITS:
                break


class Author:
    """Writes lines. Each call has a callee of its own, whose name tells who wrote it."""

    def __init__(self, chance, side, first_number):
        self.chance, self.side, self._numbers = chance, side, count(first_number)

    def line(self, form, callee="", arguments=(), blocks=()):
        return Line(next(self._numbers), form, callee, dict(arguments), dict(blocks), {self.side})

    def name(self, word):
        return f"{word}{next(self._numbers)}_{self.side}"

    def value(self, names):
        return self.chance.choice([*names, *names[-2:], *ATTRIBUTES, str(next(self._numbers))])

    def call(self, form, names, blocks=()):
        slots = [*range(self.chance.randint(1, 2)), *self.chance.sample(KEYWORDS, self.chance.randint(0, 2))]
        arguments = {slot: self.value(names) for slot in slots}
        return self.line(form, self.name(self.chance.choice(VERBS)), arguments, blocks)

    def simple(self, names):
        targets = [name for name in names if name != "item"]
        forms = [f"{self.chance.choice(VARIABLES)} = {{}}"] * 3 + ["{}", "{}", "outputs.append({})"]
        forms += [f"{self.chance.choice(targets)} += {{}}", f"{self.chance.choice(ATTRIBUTES)} = {{}}"]
        return self.call(self.chance.choice(forms), names)

    def heading(self, kind, names, blocks):
        if kind == "if":
            test = self.chance.choice(["eager", "not cached", f"{self.value(names)} % {self.chance.randint(2, 3)}"])
            return self.line("if {}", "", {0: test}, blocks)
        if kind == "try":
            return self.line("try", blocks={**blocks, "finally": [self.call("{}", PARAMETERS)]})
        line = self.call("with {}" if kind == "with" else "for item in {}", names, blocks)
        line.callee = self.name("context" if kind == "with" else "each")
        return line

    def exit(self, names, is_in_loop):
        form = self.chance.choice(EXITS) if is_in_loop else RETURN
        return self.heading("if", names, {"": [self.call(form, names) if form == RETURN else self.line(form)]})

    def statement(self, names, depth):
        kind = self.chance.choice(["if", "if", "for", "with", "try", "exit", *[""] * 9]) if depth else ""
        if kind in ("", "exit"):
            return self.exit(names, False) if kind else self.simple(names)
        keywords = ["", "else"] if kind == "if" and self.chance.random() < 0.5 else [""]
        inner = [*names, "item"] if kind == "for" else names
        return self.heading(kind, names, {one: self.block(inner, 1, 3, depth - 1)[0] for one in keywords})

    def block(self, names, least, most, depth):
        lines = []
        for _ in range(self.chance.randint(least, most)):
            lines.append(self.statement(names, depth))
            names = [*names, *re.findall(r"^(\w+) = \{", lines[-1].form)]
        return lines, names

    def function(self):
        lines, names = self.block(list(PARAMETERS), 2, 4, self.chance.choice([1, 1, 2]))
        last = self.line(RETURN, self.name("finish"), enumerate(["outputs", *dict.fromkeys(names[-2:])]))
        return Function(self.line("", blocks={"": [self.line("outputs = []"), *lines, last]}), list(PARAMETERS))


def inserting(gap, line):
    holder, keyword, line = gap.holder.number, gap.keyword, deepcopy(line)
    before, after = ([one.number for one in some] for some in (gap.before[-1:], gap.after[:1]))

    def change(function):
        neighbour = before if function.leans_back else after
        block = function.block_with({*neighbour}) if neighbour else function.line(holder).blocks[keyword]
        if neighbour:
            position = [one.number for one in block].index(*neighbour) + function.leans_back
        else:
            position = 0 if function.leans_back else len(block)
        block.insert(position, deepcopy(line))

    return change


def wrapping(lines, heading):
    numbers = {line.number for line in lines_in(lines)}

    def change(function):
        block = function.block_with(numbers)
        places = [place for place, line in enumerate(block) if numbers & {one.number for one in lines_in([line])}]
        span = slice(places[0], places[-1] + 1)
        others = (one for one in lines_in(present(block[span])) if one.number not in numbers and not one.removed_by)
        if any("old" in one.authors for one in others):
            raise Incompatible  # The other side's heading has some of these lines, and some more.
        wrapper = deepcopy(heading)
        wrapper.blocks[""] = block[span]
        block[span] = [wrapper]

    return change


def passing(line, slot, value, side):
    number, old = line.number, line.arguments.get(slot)

    def change(function):
        line = function.line(number)
        now = line.arguments.get(slot)
        if now not in (old, value):
            if not old or (value if side == OURS else now):
                raise Incompatible
            line.arguments[slot] = None  # Upstream has changed a keyword that the copy has dropped.
        else:
            line.arguments[slot] = value
        line.authors.add(side)

    return change


class Editor(Author):
    """Changes a function, and keeps the changes so that they can be made in another version too."""

    def __init__(self, chance, side, base):
        super().__init__(chance, side, 1000 if side == OURS else 2000)
        self.function, self.changes = deepcopy(base), []

    def make(self, change):
        change(self.function)
        self.changes.append(change)

    def gaps(self):
        added = [name.partition("=")[0] for name in self.function.parameters[len(PARAMETERS) :]]
        return list(gaps_in(self.function.root, [*PARAMETERS, *added]))[1:]

    def gap(self, fits=lambda gap: True):
        return self.chance.choice([gap for gap in self.gaps() if fits(gap)])

    def gap_before_a_call(self):
        return self.gap(lambda gap: gap.after and gap.after[0].callee)

    def add_statement(self):
        gap = self.gap()
        self.make(inserting(gap, self.statement(gap.names, 1)))

    def add_exit(self):
        gap = self.gap()
        self.make(inserting(gap, self.exit(gap.names, gap.is_in_loop)))

    def redefine_variable(self):
        gap = self.gap()
        line = self.call(f"{self.chance.choice(gap.names[-3:])} = {{}}", gap.names)
        self.make(inserting(gap, self.heading("if", gap.names, {"": [line]}) if self.chance.random() < 0.3 else line))

    def remove_statement(self):
        def can_go(line):
            return line.form != RETURN and all(one.authors == {"old"} for one in lines_in([line]))

        gap = self.gap(lambda gap: gap.after and can_go(gap.after[0]))
        lines = filter(can_go, gap.after[: self.chance.choice([1, 1, 2])])
        for number in [line.number for line in lines]:
            self.make(lambda function, number=number: function.line(number).removed_by.add(self.side))

    def replace_statement(self):
        gap = self.gap(lambda gap: gap.after and not gap.after[0].blocks and gap.after[0].callee)
        number, callee = gap.after[0].number, self.name(self.chance.choice(VERBS))

        def change(function):
            line = function.line(number)
            if line.callee.endswith(f"_{OURS if self.side == THEIRS else THEIRS}"):
                raise Incompatible
            line.callee = callee
            line.authors.add(self.side)

        self.make(change)

    def change_argument(self):
        gap = self.gap(lambda gap: gap.after and gap.after[0].arguments)
        slot = self.chance.choice([slot for slot, value in gap.after[0].arguments.items() if value])
        value = self.value(gap.names) + self.chance.choice(["", " % 2", " + 1"])
        if value != gap.after[0].arguments[slot]:
            self.make(passing(gap.after[0], slot, value, self.side))

    def change_keyword(self):
        """Adds or removes one."""
        gap, keyword = self.gap_before_a_call(), self.chance.choice(KEYWORDS)
        line = gap.after[0]
        self.make(passing(line, keyword, None if line.arguments.get(keyword) else self.value(gap.names), self.side))

    def add_parameter(self):
        name = self.name("option")
        self.make(lambda function: function.parameters.append(f"{name}=0"))
        self.make(passing(self.gap_before_a_call().after[0], self.name("flag"), name, self.side))

    def rename_variable(self):
        name = self.chance.choice([name for gap in self.gaps() for name in gap.names if name in (*VARIABLES, "tokens")])
        self.make(lambda function: function.spellings.update({name: f"{name}_{self.side}"}))

    def add_heading(self):
        gap = self.gap(lambda gap: gap.after)
        heading = self.heading(self.chance.choice(["if", "with", "with", "try"]), gap.names, {"": []})
        self.make(wrapping(gap.after[: self.chance.randint(1, 3)], heading))

    def add_variable(self):
        """Both sides may think of one name for two things."""
        name, gap = self.name("spare"), self.gap()
        if "spare" not in self.function.spellings.values():
            self.function.spellings[name] = "spare"
        self._add_pair(gap, self.call(f"{name} = {{}}", gap.names), self.line("{}", self.name("use"), {0: name}))

    def add_set_up_and_clean_up(self):
        lock = {0: str(next(self._numbers))}
        self._add_pair(self.gap(), *(self.line("{}", self.name(verb), lock) for verb in ("acquire", "release")))

    def _add_pair(self, gap, first, second):
        self.make(inserting(gap, first))

        def follows(gap):
            between = list(dropwhile(lambda line: line.number != first.number, gap.before))
            return between and not any(line.form in EXITS for line in lines_in(between))

        self.make(inserting(self.chance.choice(list(filter(follows, self.gaps()))[-2:]), second))


CHANGES = [
    Editor.add_statement,
    Editor.remove_statement,
    Editor.replace_statement,
    Editor.change_argument,
    Editor.change_keyword,
    Editor.add_parameter,
    Editor.rename_variable,
    Editor.add_heading,
    Editor.add_exit,
    Editor.redefine_variable,
    Editor.add_variable,
    Editor.add_set_up_and_clean_up,
]


class Case:
    """`texts` has a function as it was, in the copy, and as upstream has it now."""

    def __init__(self, seed, our_changes=CHANGES, their_changes=CHANGES, most=2):
        self.seed, chance = seed, Random(seed)
        self._base = Author(chance, "old", 1).function()
        self._editors = [Editor(chance, side, self._base) for side in (OURS, THEIRS)]
        for editor, changes in zip(self._editors, (our_changes, their_changes), strict=True):
            for change in chance.choices(changes, k=chance.randint(1, most)):
                with suppress(IndexError):  # The function has no place for it.
                    change(editor)
        self.texts = [self._base.text, *(editor.function.text for editor in self._editors)]
        old = {line.number for line in lines_in([self._base.root])}
        lines = lines_in([editor.function.root for editor in self._editors])
        self.new_calls = {line.callee for line in lines if line.number not in old}

    @property
    def has_a_rewrite(self):
        """Whether a side has added a line beside one that it has removed. In a text, that takes the other's place."""
        lines = lines_in([editor.function.root for editor in self._editors])
        pairs = (pair for line in lines for block in line.blocks.values() for pair in pairwise(block))
        return any(
            any(one.removed_by for one in pair) and any("old" not in one.authors for one in pair) for pair in pairs
        )

    def with_both_changes(self):
        """Each way to read that, since a text does not tell which neighbour a new line belongs with."""
        texts = []
        for editors, leans_back in product((self._editors, self._editors[::-1]), (True, False)):
            function = deepcopy(self._base)
            function.leans_back = leans_back
            for change in (change for editor in editors for change in editor.changes):
                change(function)
            for line in lines_in([function.root]):
                if line.removed_by == {THEIRS} and any(OURS in one.authors for one in lines_in([line])):
                    raise Incompatible
            texts.append(function.text)
        return list(dict.fromkeys(texts))
