"""One site as a manifest's entry: its target, what it brings, its action and its guards."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from mlu_patcher.analysis.names.symbols import Answer
from mlu_patcher.check.patches.targets import owner_of
from mlu_patcher.convert.placement import guard_for
from mlu_patcher.convert.plugins.conditions import DraftGuards, guards_for
from mlu_patcher.convert.plugins.context import Unconvertible
from mlu_patcher.convert.plugins.generated import Generate
from mlu_patcher.convert.plugins.lifting import Lifted
from mlu_patcher.convert.plugins.lookup import Lookup
from mlu_patcher.convert.plugins.meaning import Interpreter, Supply
from mlu_patcher.convert.plugins.order import Order
from mlu_patcher.convert.plugins.plugin import Module
from mlu_patcher.convert.plugins.sites import Site
from mlu_patcher.manifest.names import Target
from mlu_patcher.manifest.patch import ADD, REPLACE, WRAP, Action
from mlu_patcher.manifest.versions import admits, end_before, parse_guard


@dataclass(eq=False)
class ConvertedSite:
    """One patch in the making, with the sites that it takes the place of."""

    sites: list[Site]
    target: Target
    action: Action
    supply: Supply
    guards: DraftGuards
    scope: str | None = None
    overrides: str | None = None
    based_on: str | None = None
    remarks: list[str] = field(default_factory=list)
    misfits: list[str] = field(default_factory=list)  # Those of the remarks that may be bugs in the plugin.
    may_be_new: bool = False  # Source does not show whether the target exists.

    def entries(self) -> list[dict[str, object]]:
        """Where the target may or may not exist there are two, of which the runtime applies the one that fits."""
        entry = self.entry()
        if not self.may_be_new:
            return [entry]
        ignored = set(self.guards.ignore)
        adding = {"action": ADD.as_written, "ignore": sorted({*ignored, "target-exists"}), "overrides": None}
        return [{**entry, "ignore": sorted({*ignored, "target-missing"})}, {**entry, **adding}]

    def entry(self) -> dict[str, object]:
        guards, supply = self.guards, self.supply
        return {
            "target": str(self.target),
            "vllm": ",".join(dict.fromkeys(guards.versions)),
            "based_on": self.based_on,
            "requires": sorted(set(guards.requires)),
            "env": guards.env,
            "when": guards.when,
            "action": self.action.as_written,
            **({"replacement": supply.replacement} if supply.replacement else {"value": supply.value}),
            "scope": self.scope,
            "overrides": self.overrides,
            "ignore": sorted(set(guards.ignore)),
        }


class Drafter:
    def __init__(
        self,
        lookup: Lookup,
        order: Order,
        lifted: Mapping[Site, Lifted],
        name_of: Callable[[Module], str],
        generate: Generate,
    ) -> None:
        self.release, self.order, self.name_of, self.generate = lookup.release, order, name_of, generate
        self.lifted = lifted
        self.interpreter = Interpreter(lookup, lifted, name_of, generate)

    def draft(self, site: Site) -> ConvertedSite:
        ways = [] if site.module.is_test else self.order.ways_to(site)
        target = self.interpreter.target(site)
        supply = self.interpreter.supply(site, target)
        self._refuse_changing_state(site)
        guards = guards_for(site, ways, self.name_of, self.generate)
        answer = self.release.target(target)
        owner = None if target.is_module else owner_of(target, self.release).symbol
        # The kind of thing that has the target as an attribute. A table's entry has none.
        owner_kind = owner.kind if owner and target.key is None else None
        if owner_kind == "value" and target.package != "vllm":
            raise Unconvertible(f"it sets an attribute of an object in `{target.package}`, which source cannot show")
        converted = ConvertedSite([site], target, REPLACE, supply, guards, remarks=list(guards.remarks))
        self._choose_action(converted, answer, is_for_this_vllm=self._pin_to_release(converted))
        if guards.may_be_absent:
            guards.ignore.append("target-missing")
        if owner_kind == "module" and answer.symbol and answer.symbol.module != target.module:
            converted.scope = "module"  # The plugin changed only this module's copy of an imported name.
        return converted

    def _refuse_changing_state(self, site: Site) -> None:
        """The runtime computes a replacement at another time than the site did."""
        moving = sorted(self.lifted[site].statements, key=lambda node: node.lineno) if site in self.lifted else []
        for value in [site.value, *(getattr(node, "value", None) for node in moving)]:
            if value and (changed := self.order.scanner.state.read_for(value, site.context)):
                raise Unconvertible(f"its value is computed from `{changed}`, which the plugin sets itself")

    def _pin_to_release(self, converted: ConvertedSite) -> bool:
        """Guard it for the vLLM that it was read against. False if the plugin meant it for another."""
        guards, version = converted.guards, self.release.version
        if version and not all(admits(parse_guard(guard), version) for guard in guards.versions):
            converted.remarks.append("it is for another vLLM, so it has no `based_on`")
            guards.ignore += (
                ["unported"] if any(end_before(parse_guard(one), version) for one in guards.versions) else []
            )
            return False
        if converted.target.package == "vllm":
            guard = guard_for(self.release)
            guards.versions = [guard] if guard else guards.versions
            converted.based_on = self.release.source.as_baseline
        return True

    def _choose_action(self, converted: ConvertedSite, answer: Answer, *, is_for_this_vllm: bool) -> None:
        """A test of whether the target exists shows what the plugin meant, whatever this vLLM has."""
        ignored = converted.guards.ignore
        if converted.supply.is_wrap:
            converted.action = WRAP
        elif "target-exists" in ignored:
            converted.action = ADD
        elif "target-missing" in ignored or (is_for_this_vllm and answer.state == "present"):
            converted.action = REPLACE
        elif is_for_this_vllm and answer.state == "missing":
            converted.action = ADD
        elif not converted.sites[0].builds_on_original:  # What the plugin has read must be there.
            converted.may_be_new = True
            converted.remarks.append(
                "source does not show if it exists, so it has a `replace` and an `add`, of which one applies"
            )
