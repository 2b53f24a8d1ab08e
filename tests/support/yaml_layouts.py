"""Random manifests in the layouts that people write, and some that only YAML would think of."""

from pathlib import Path

from mlu_patcher.manifest import document

FLOW_VALUES = [
    "plain",
    "'it''s # no comment'",
    '"a \\" 🚀"',
    "1",
    "on",
    "!!str 0.10",
    "[a, {b: 1}]",
    '"two\n          lines"',
    "é汉字",
    "[a,  # inside {number}\n          b]",
]
BLOCK_VALUES = [
    "",
    "vllm.a:f, g",
    "folded\n{margin}  plain",
    "|\n{margin}  # text\n\n{margin}  - more",
    "|+  # header {number}\n{margin}  kept\n\n",
    ">-\n{margin}  Faster 🚀",
    "|2\n{margin}    deeper",
    " # before {number}\n{margin}  below",
    "\n{margin}- a  # item {number}\n{margin}- b",
    "\n{margin}  inner: |\n{margin}    x",
]
KEYS = ["vllm", "id", "based_on", "reason", "link"]


class Generator:
    def __init__(self, random):
        self.random, self.number = random, 0
        self.value_anchors, self.entry_anchors = [], []

    def manifest(self):
        choose = self.random.choice
        head = choose(["", "---\n", "%YAML 1.1\n---\n", "# head 🚀\n\n"])
        count = self.random.randint(1, 4)
        if self.chance(0.1):
            return head + "{" + f"vllm: {self.value(None)}, patches: {self.flow_list(count)}" + "}" + choose(["", "\n"])
        margin = choose(["", "", "  "])
        before = "".join(f"{margin}{key}: {self.value(margin)}\n" for key in choose([[], ["vllm"]]))
        if self.chance(0.2):
            patches = f" {self.flow_list(count)}\n"
        else:
            indent, gap = margin + choose(["", "  ", "    "]), choose(["", "\n", "# between\n"])
            patches = self.comment() + "\n" + gap.join(self.block_entry(indent) for _ in range(count))
        after = "".join(f"{margin}{key}: {self.value(margin)}\n" for key in choose([[], [], ["based_on"]]))
        text = f"{head}{before}{margin}patches:{patches}{after}" + choose(["", "", "# end\n", "...\n", "---\n"])
        return text.rstrip("\n") if self.chance(0.3) else text

    def flow_list(self, count):
        separator = self.random.choice([", ", ",\n     ", ",  # comma\n     "])
        entries = [self.anchored(self.flow_entry) for _ in range(count)]
        return "[" + separator.join(entries) + self.random.choice(["", ",", "\n     "]) + "]"

    def flow_entry(self):
        return "{" + ", ".join(self.pairs(None)) + self.random.choice(["", ",", "  # brace\n       "]) + "}"

    def block_entry(self, indent):
        if self.chance(0.2):
            return f"{indent}- {self.anchored(self.flow_entry)}{self.comment()}\n"
        dash = self.random.choice(["- ", "-   "])
        margin = indent + " " * len(dash)
        body = f"\n{margin}".join(self.pairs(margin)) + "\n"
        if self.chance(0.4):
            self.entry_anchors.append(self.name())
            return f"{indent}{dash}&{self.entry_anchors[-1]}{self.comment()}\n{margin}{body}"
        return indent + (dash if self.chance(0.8) else f"-{self.comment()}\n{margin}") + body

    def anchored(self, entry):
        if self.entry_anchors and self.chance(0.2):
            return f"*{self.random.choice(self.entry_anchors)}"
        text = entry()
        if self.chance(0.3):
            self.entry_anchors.append(self.name())
            return f"&{self.entry_anchors[-1]} {text}"
        return text

    def pairs(self, margin):
        """`margin` is None inside brackets."""
        pairs = []
        if self.entry_anchors and self.chance(0.6):
            aliases = [f"*{name}" for name in self.random.sample(self.entry_anchors, min(2, len(self.entry_anchors)))]
            pairs.append("<<: " + self.random.choice([aliases[0], f"[{', '.join(aliases)}]"]))
        for key in self.random.sample(KEYS, self.random.randint(0 if pairs else 1, 3)):
            forms = [f"{key}: "] * 4 + [f'"{key}" : '] + ([] if margin is None else [f"? {key}\n{margin}: "])
            form = self.random.choice(forms)
            pairs.append(form + self.value(margin))
        return pairs

    def value(self, margin):
        if self.value_anchors and self.chance(0.2):
            return f"*{self.random.choice(self.value_anchors)}"
        if margin is None or self.chance(0.5):
            text = self.random.choice(FLOW_VALUES) + ("" if margin is None else self.comment())
        else:
            text = self.random.choice(BLOCK_VALUES)
        text = text.replace("{margin}", margin or "").replace("{number}", self.name())
        if self.chance(0.2):
            self.value_anchors.append(self.name())
            return f"&{self.value_anchors[-1]} {text}"
        return text

    def comment(self):
        return f"  # note {self.name()}" if self.chance(0.3) else ""

    def name(self):
        self.number += 1
        return f"n{self.number}x"

    def chance(self, share):
        return self.random.random() < share


def loaded(text):
    """By the runtime's reader, which shares no code with the editor. An empty key is as good as none."""
    problems = []
    data = plain_data(document.parse(text, Path("a.yaml"), problems))
    assert problems == []
    return {"patches": [], **data}


def plain_data(node):
    if node.kind == "list":
        return list(map(plain_data, node.items))
    if node.kind == "mapping":
        return {key: plain_data(value) for key, (_, value) in node.entries.items() if not value.is_null}
    has_type = node.plain and node.text in ("1", "on", "yes", "0.10")
    return ("bare", node.text) if has_type else node.text
