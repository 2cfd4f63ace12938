"""Decides how each use in a TensorFlow 1 file changes.

`tf.compat.v1` is the only table of what the old names meant. A name whose value there is also under `tf`
is renamed to that place, one that only passes its arguments on is called as its successor, and any other
gets `compat.v1` in front.
"""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Iterable
from types import ModuleType
from typing import Literal

from headrace.tools.analysis import support
from headrace.tools.analysis.names import Name, Use, Uses, words_of
from headrace.tools.analysis.sources import Piece
from headrace.tools.analysis.support import V1, dotted, find
from headrace.tools.check.code import judge
from headrace.tools.findings import Finding
from headrace.tools.upgrade import calls
from headrace.tools.upgrade.edits import AddStatement, AsFunction, DropAttribute, Edit, MoveImport, Rename

Era = Literal[1, 2]

_SIGNS_OF_2 = frozenset(
    "function GradientTape Module data.AUTOTUNE random.set_seed summary.create_file_writer".split()
)
_NEED_A_GRAPH = frozenset(
    """
    Session InteractiveSession placeholder sparse_placeholder placeholder_with_default
    global_variables_initializer initialize_all_variables
    """.split()
)
_SET_THE_MODE = frozenset("disable_eager_execution disable_v2_behavior enable_eager_execution".split())
_ITERATORS = ("make_one_shot_iterator", "make_initializable_iterator")


def _is_old_import(use: Use) -> bool:
    """Whether it is `import tensorflow.compat.v1 as tf`."""
    is_plain = isinstance(use.statement, ast.Import) and len(use.statement.names) == 1
    return is_plain and use.name == V1 and getattr(use.node, "asname", None) == "tf"


def era_of(uses: Uses) -> Era | None:
    """Which TensorFlow the `tf` names of a file were written for, if anything shows it."""
    starts = {".".join(use.name[:size]) for use in uses.names for size in (1, 2)}
    is_eager = bool(starts & _SIGNS_OF_2) or any(node.attr == "numpy" for _, node in uses.methods)
    old = {use.name[0] for use in uses.names if _is_old(use)}
    if old and (not is_eager or old & {*_NEED_A_GRAPH, "contrib", "enable_eager_execution"}):
        return 1
    is_newer = starts & {"compat.v1", "compat.v2"} or any(_is_new_class(use.name) for use in uses.names)
    return 2 if is_eager or is_newer else None


def _is_new_class(name: Name) -> bool:
    """Whether it is such as `tf.metrics.Mean`, in a namespace that held other things in TensorFlow 1."""
    return isinstance(find(name).value, type) and bool(find(V1 + name).lack)


def _is_old(use: Use) -> bool:
    """Whether a use can only be from TensorFlow 1, and the program relies on it."""
    if any(guard.caught for guard in use.guards):
        return False
    return use.name[:1] == ("contrib",) or (bool(support.lack_of(use)) and _worked_then(use))


def _worked_then(use: Use) -> bool:
    name = V1 + use.name
    return not find(name).lack and not support.call_lack(name, use.call)


@dataclasses.dataclass
class Plan:
    """The edits of each piece, and the findings that tell of them."""

    edits: dict[Piece, list[Edit]] = dataclasses.field(default_factory=dict)
    findings: list[Finding] = dataclasses.field(default_factory=list)

    def add(self, piece: Piece, edit: Edit, name: str, message: str) -> None:
        self.edits.setdefault(piece, []).append(edit)
        self.findings.append(Finding(piece.place_of(edit.node), "change", name, message))


def plan_upgrade(uses: Uses, era: Era, upgrades_old_import: bool) -> Plan:
    """What makes a file run under `import tensorflow as tf`."""
    plan = Plan()
    old_imports = [use for use in uses.names if _is_old_import(use)]
    if not (upgrades_old_import and _is_only_dotted(uses.names)):
        old_imports = []
    for use in old_imports:
        plan.add(use.piece, MoveImport(use.node, "tensorflow"), dotted(V1), "`tf` is now tensorflow itself.")
    after: list[Use] = []  # the uses as they will be
    for use in uses.names:
        if old_imports and use.statement is None and use.base == V1 and _first_word(use) == "tf":
            use = dataclasses.replace(use, name=use.name[len(V1) :], base=())
            after.append(_upgrade_name(plan, use, keeps_meaning=True))
        elif use.name[:1] == ("compat",) or not use.name:
            after.append(use)
        elif era == 2 and (use.base or use.statement or not _is_old(use)):
            after.append(use)  # it keeps today's meaning
        elif use.statement is not None:
            after.append(_upgrade_import(plan, use, uses.names))
        elif use.base:  # an alias, which the line that made it has moved
            after.append(_under_v1(use) if _differs(use.base) else use)
        else:
            after.append(_upgrade_name(plan, use, keeps_meaning=False))
    if era == 1:
        _keep_graph_mode(plan, uses.names)
    if era == 1 or old_imports:
        _upgrade_methods(plan, uses, [use for use in uses.names if use.name == () or use in old_imports])
    plan.findings += judge(after)
    return plan


def plan_safety(uses: Uses, era: Era) -> Plan:
    """Leave the code as it is, and import `tensorflow.compat.v1` in place of `tensorflow`."""
    plan, after = Plan(), []
    for use in uses.names:
        alias = use.node if isinstance(use.node, ast.alias) else None
        if era == 2 or use.base[:1] == ("compat",):
            after.append(use)
        elif alias and not use.name and isinstance(use.statement, ast.Import):
            edit = MoveImport(alias, "tensorflow.compat.v1", alias.asname or "tensorflow")
            plan.add(use.piece, edit, "tf", f"Changed to {dotted(V1)}.")
        elif alias:
            after.append(_upgrade_import(plan, use, uses.names))
        else:
            after.append(_under_v1(use) if not use.base or _differs(use.base) else use)
    if era == 1:
        _keep_graph_mode(plan, uses.names)
    plan.findings += judge(after)
    return plan


def _first_word(use: Use) -> str:
    return getattr(words_of(use.node)[0], "id", "") if isinstance(use.node, ast.expr) else ""


def _is_only_dotted(uses: list[Use]) -> bool:
    """Whether `tf` itself is never passed on, and never bound to anything but `compat.v1`."""
    return not any(
        use.name == use.base and _first_word(use) == "tf" if use.statement is None else not use.name
        for use in uses
    )


def _under_v1(use: Use) -> Use:
    return dataclasses.replace(use, name=V1 + use.name, base=V1 + use.base)


def _differs(name: Name) -> bool:
    """Whether `tf.<name>` is not what it was, and is better sought in `compat.v1`."""
    if name[:1] in (("compat",), ("python",)):
        return False
    then, now = find(V1 + name), find(name)
    return not now.lack if then.lack else bool(now.lack) or then.value is not now.value


def _upgrade_name(plan: Plan, use: Use, keeps_meaning: bool) -> Use:
    assert isinstance(use.node, ast.expr)
    head, rest = support.split(V1 + use.name)
    old = head[len(V1) :]
    call = None if rest else use.call
    if special := calls.special_call(use.name, use.call):
        (new, arguments), rest = special, ()
    elif _is_new_class(use.name):
        return use
    elif find(head).lack:
        # A name that now means something else must not run as if nothing had happened.
        new, arguments = (head if keeps_meaning or _differs(old) else old), None
    elif support.successor_of(old):
        today = support.name_today(old)
        arguments = calls.passed_on(old, call) if today and call else None
        new = today if today and arguments is not None else head
    elif call and calls.means_the_same(old, call):
        new, arguments = old, None
    else:
        is_namespace = isinstance(find(head).value, ModuleType) and _differs(old)
        new, arguments = (None if is_namespace else support.name_today(old)) or head, None
    new += rest
    if new != use.name or arguments:
        told = [f"Changed to {dotted(new)}."] if new != use.name else []
        told += [each.describe() for each in arguments or ()]
        edit = Rename(use.call if arguments and use.call else use.node, use.name, new, arguments or [])
        plan.add(use.piece, edit, dotted(use.name), " ".join(told))
    return dataclasses.replace(use, name=new, call=None if arguments else use.call)


def _upgrade_import(plan: Plan, use: Use, uses: list[Use]) -> Use:
    """Import from `compat.v1`, if any name of the statement has changed."""
    assert isinstance(use.node, ast.alias) and use.statement is not None
    is_from = isinstance(use.statement, ast.ImportFrom)
    together = [each for each in uses if each.statement is use.statement] if is_from else [use]
    if not (is_from or use.node.asname) or not any(_differs(each.name) for each in together):
        return use
    module = ".".join(("tensorflow", *V1, *use.base))
    if use is together[0]:
        edit = MoveImport(use.statement if is_from else use.node, module)
        plan.add(use.piece, edit, dotted(use.base), f"Imported from {module}.")
    return _under_v1(use)


def _root_word(use: Use) -> str | None:
    """The word that an `import` statement binds to the whole of TensorFlow."""
    if isinstance(use.statement, ast.Import) and isinstance(use.node, ast.alias):
        return use.node.asname or "tensorflow"
    return None


def _keep_graph_mode(plan: Plan, uses: list[Use]) -> None:
    """TensorFlow 1 began in graph mode, which sessions and placeholders rely on."""
    words = {use.name[-1] for use in uses if use.name}
    needy = [use for use in uses if use.name[:1] and use.name[0] in _NEED_A_GRAPH]
    if not needy or words & _SET_THE_MODE:
        return
    imports = [use for use in uses if use.statement and not use.name and _root_word(use)]
    for use in imports or [each for each in uses if each.statement][:1]:
        assert use.statement is not None
        word = _root_word(use) if imports else "import tensorflow; tensorflow"
        edit = AddStatement(use.statement, f"{word}.compat.v1.disable_eager_execution()")
        plan.add(use.piece, edit, "", "Added disable_eager_execution(), as the program builds a graph.")


def _upgrade_methods(plan: Plan, uses: Uses, roots: Iterable[Use]) -> None:
    word = next(filter(None, map(_root_word, roots)), None)
    for piece, node in uses.methods:
        if node.attr == "value" and isinstance(node.value, ast.Subscript) and _is_shape(node.value.value):
            plan.add(piece, DropAttribute(node), "", "Dropped `.value`, as a shape's entries are now ints.")
        elif node.attr in _ITERATORS and word and getattr(node.value, "id", None) != "self":
            function = f"{word}.compat.v1.data.{node.attr}"
            plan.add(piece, AsFunction(node, function), node.attr, f"Changed to {function}(dataset).")


def _is_shape(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return getattr(node.func, "attr", None) == "get_shape"
    return getattr(node, "attr", None) == "shape"
