"""What each `action` of a manifest means.

Other code asks an action about these properties, and never which action it is. So a new action
starts as one more record here.
"""


class Action(str):
    """It is its own name as well, so that it shows in messages and JSON as the manifest has it."""

    # The target must not be there yet. With any other action it must exist.
    creates_target: bool
    # The replacement is a function that is called once, with the target.
    receives_original: bool
    # The replacement, or what it returns, takes the target's place.
    installs: bool
    # It has `edits` in place of a replacement, and changes the target's source before that runs.
    edits_source: bool

    def __new__(
        cls,
        name: str,
        *,
        creates_target: bool = False,
        receives_original: bool = False,
        installs: bool = True,
        edits_source: bool = False,
    ) -> "Action":
        action = super().__new__(cls, name)
        action.creates_target = creates_target
        action.receives_original = receives_original
        action.installs = installs
        action.edits_source = edits_source
        return action

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return action_named, (str(self),)

    @property
    def as_written(self) -> str | None:
        """The value of the `action` key, which is left out for the default and where `edits` implies it."""
        return None if self is DEFAULT or self.edits_source else str(self)

    @property
    def decorates(self) -> bool:
        """What takes the target's place is made from what was there."""
        return self.installs and self.receives_original

    @property
    def claims_target(self) -> bool:
        """What earlier patches put there would be lost, so they conflict with it."""
        return self.installs and not self.receives_original

    @property
    def discards_upstream(self) -> bool:
        """Upstream's code stops running, so upstream's later changes to it are lost."""
        return self.claims_target and not self.creates_target


REPLACE = Action("replace")
ADD = Action("add", creates_target=True)
WRAP = Action("wrap", receives_original=True)
CALL = Action("call", receives_original=True, installs=False)

EDIT = Action("edit", installs=False, edits_source=True)
DEFAULT = REPLACE
ACTIONS = {str(action): action for action in (REPLACE, ADD, WRAP, CALL, EDIT)}


def action_named(name: str) -> Action:
    return ACTIONS[name]
