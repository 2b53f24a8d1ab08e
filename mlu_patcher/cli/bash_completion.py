"""Completion in bash, which ends a word at each colon and puts a completion on the line as it is."""

import os
import re

from click.shell_completion import BashComplete, CompletionItem, add_completion_class

_NEEDS_A_BACKSLASH = re.compile(r"[^\w.:/@%+,-]")


class BashWithColons(BashComplete):
    def get_completion_args(self) -> tuple[list[str], str]:
        """The words that bash has split at colons, joined again, and `--option=value` as two words."""
        arguments, last = super().get_completion_args()
        words: list[str] = []
        if last == "=":
            arguments, last = [*arguments, last], ""
        for word in [*arguments, last]:
            if word == "=" and words and words[-1].startswith("--"):
                continue
            if words and word and (word == ":" or words[-1].endswith(":")):
                words[-1] += word
            else:
                words.append(word)
        # Bash replaces only what follows the last colon, unless that is in quotes.
        is_whole = words[-1] == last and ":" in last
        self._kept = "" if is_whole else words[-1][: words[-1].rfind(":") + 1]
        self._is_in_quotes = (
            os.environ["COMP_WORDS"].split("\n")[: int(os.environ["COMP_CWORD"]) + 1][-1].startswith(("'", '"'))
        )
        return words[:-1], words[-1]

    def format_completion(self, item: "CompletionItem[str]") -> str:
        if item.type != "plain":
            return super().format_completion(item)
        value = item.value.removeprefix(self._kept)
        if not self._is_in_quotes:
            # Two, because click's script takes one away as it reads them.
            value = _NEEDS_A_BACKSLASH.sub(r"\\\\\g<0>", value)
        return f"plain,{value}"


def register() -> None:
    """In place of click's own class for bash."""
    add_completion_class(BashWithColons)
