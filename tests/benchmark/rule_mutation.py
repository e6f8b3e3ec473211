"""Does `passwright check` catch mistakes that are planted in our own rules?

A mutant counts if it is shown to be wrong: by the check, by a longer check with another seed, or by
running the pass's golden cases. Many others only make a rule fire where it is right but unwanted.
"""

import argparse
import ast
import contextlib
import inspect
import json
import random
import sys
import textwrap
from pathlib import Path

import onnx_ir as ir
from tables import table

import passwright
from passwright._check.search import Search
from passwright._check.subjects import subjects_of
from passwright._plugins.registry import catalog_of
from passwright.testing import golden_cases

TESTS = Path(__file__).parents[1]
LONGER = 3  # times the usual effort
KINDS = ("a need is dropped", "operands are swapped", "an attribute is lost")


def is_call_of(node, name):
    return isinstance(node, ast.Call) and ast.unparse(node.func).startswith(name)


def edits(tree):
    """Each kind of mistake with its line, and a function that makes it in this tree."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and is_call_of(node.value, "need"):
            yield KINDS[0], node, lambda n=node: setattr(n, "value", ast.Constant(None))
        elif is_call_of(node, "op.") and isinstance(node.func, ast.Attribute):
            name = node.func.attr
            commutes = name in passwright.operators_with(passwright.Trait.COMMUTATIVE)
            if name[0].isupper() and len(node.args) > 1 and not commutes:
                yield KINDS[1], node, lambda n=node: n.args.insert(0, n.args.pop(1))
            for each in (each for each in node.keywords if each.arg != "outputs"):
                yield KINDS[2], each, lambda n=node, k=each: n.keywords.remove(k)


def definition(function):
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    tree.body[0].decorator_list = []
    return tree


def mutant(function, index):
    tree = definition(function)
    kind, node, edit = list(edits(tree))[index]
    text = ast.unparse(node)
    edit()
    code = compile(ast.fix_missing_locations(tree), function.__code__.co_filename, "exec")
    exec(code, function.__globals__, defined := {})
    return kind, text, defined[function.__name__]


def sites(catalog):
    for pack in catalog.packs:
        for subject in subjects_of(pack, catalog, {}):
            function = subject.rule.function
            if subject.kind != "kernel" and not subject.obstacle and not function.__closure__:
                count = len(list(edits(definition(function))))
                yield from ((subject, index) for index in range(count))


@contextlib.contextmanager
def planted(rule, function):
    earlier, rule.function = rule.function, function
    try:
        yield
    finally:
        rule.function = earlier


def fails_a_golden_case(subject, cases):
    """Only a wrong or invalid result counts, and not merely an unexpected one."""
    for case in cases if subject.owner else ():
        if subject.owner.name in case.text.partition("\n")[0]:
            try:
                case.check()
            except (AssertionError, ir.passes.PassError) as error:
                if "GOLDEN" not in str(error) and "is not among" not in str(error):
                    return True
    return False


def trial(subject, index, operators, cases):
    kind, text, function = mutant(subject.rule.function, index)
    with planted(subject.rule, function):
        is_caught = bool(Search(subject, operators, seed=0).run(1))
        is_wrong = (
            is_caught
            or fails_a_golden_case(subject, cases)
            or bool(Search(subject, operators, seed=1).run(LONGER))
        )
    return {
        "mutant": subject.name,
        "kind": kind,
        "at": text,
        "wrong": is_wrong,
        "caught": is_caught,
    }


def sections(lines):
    mutants = [row for row in lines if "mutant" in row]

    def counts(name, rows):
        wrong, caught = (sum(row[key] for row in rows) for key in ("wrong", "caught"))
        return [name, len(rows), wrong, f"{caught} ({caught / max(wrong, 1):.0%})"]

    rows = [counts(kind.capitalize(), [m for m in mutants if m["kind"] == kind]) for kind in KINDS]
    header = ["mistake", "mutants", "shown to be wrong", "caught by the default check"]
    return {"rule-mutation": table(header, [*rows, counts("All", mutants)])}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="of mutants, drawn at random")
    parser.add_argument("--jsonl", type=argparse.FileType("a"), default=sys.stdout)
    args = parser.parse_args()
    catalog = catalog_of(passwright.default_registry())
    cases = [case for folder in sorted(TESTS.rglob("golden")) for case in golden_cases(folder)]
    found = list(sites(catalog))
    random.Random(0).shuffle(found)
    for subject, index in found[: args.count]:
        row = trial(subject, index, catalog.operators(), cases)
        print(json.dumps(row), file=args.jsonl, flush=True)


if __name__ == "__main__":
    main()
