"""Hardware faults as a table for a repair request, and the nodes that are drained for them."""

from collections.abc import Iterator, Sequence

from lifecycle.engine.drain.quarantine import Quarantine
from lifecycle.engine.scan.result import TargetResult
from lifecycle.names import fold
from lifecycle.report.lines import Line, folded, grouped, table


def fault_lines(results: Sequence[TargetResult]) -> Iterator[Line]:
    faults = [(result.target, address, fault) for result in results for address, fault in result.faults]
    if not faults:
        return
    rows = folded(
        ((fault.slot or address[1], fault.serial or "-", fault.what, fault.expected, fault.found), node)
        for node, address, fault in faults
    )
    header = ("node", "slot", "serial", "what", "expected", "found")
    yield from table(header, ((nodes, *cells) for cells, nodes in rows.items()))
    unfit = dict.fromkeys(
        (f"{fault.slot or address[1]} {fault.what}", node) for node, address, fault in faults if fault.unfit
    )
    by_node = grouped(unfit, lambda pair: pair[1])
    for what, nodes in folded((", ".join(what for what, _ in pairs), node) for node, pairs in by_node.items()).items():
        yield Line(f"Unfit for work  {nodes}: {what}", "red")
    for advice, nodes in folded(
        dict.fromkeys((fault.advice, node) for node, _, fault in faults if fault.advice)
    ).items():
        yield Line(f"{nodes}: {advice}", "dim")
    yield Line()


def quarantine_lines(quarantine: Quarantine, *, is_done: bool) -> Iterator[Line]:
    out, back = ("Drained", "Returned to service") if is_done else ("To be drained", "To be returned to service")
    if quarantine.out:
        yield Line(f"{out} until repaired: {fold(quarantine.out)}. Running jobs go on.", "bold red")
    if quarantine.back:
        yield Line(f"{back}: {fold(quarantine.back)}.", "bold green")
    if quarantine.trouble:
        yield Line(f"{quarantine.trouble}.", "bold red")
