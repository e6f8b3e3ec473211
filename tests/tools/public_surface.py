"""Lists all that later releases must keep. Run it to add new names to the pinned list."""

import inspect
import itertools
from pathlib import Path

import passwright
import passwright.compat
import passwright.testing
from passwright._analysis.custom_ops import definition_of
from passwright._api.options import FileOptions
from passwright._cli import grammar
from passwright._passes.registrar import OPTIONS
from passwright._plugins import hooks
from passwright._plugins.registry import catalog_of

PINNED = Path(__file__).parents[1] / "project" / "public-surface.txt"
# Users call these classes themselves. Objects of the others come from Passwright.
CONSTRUCTED = {"Fact", "PassRegistry", "PassResult", "Pipeline", "Target"}
PROTOCOLS = ("__iter__", "__contains__", "__getitem__", "__len__", "__bool__", "__enter__")


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...)
        for p in parameters
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "...")


def samples():
    """Objects whose fields show only on an instance, and those of classes that are not exported."""
    registry = passwright.default_registry()
    record, pipeline = registry["fold_constants"], passwright.Pipeline()
    [pack] = [each for each in registry.packs if each.name == "standard"]
    report = pipeline.run(passwright.load(Path(__file__).parents[2] / "docs" / "example.onnxtxt"))
    found = [record, pipeline, pack, pack.operators[0], record.attributes["should_fold"]]
    found += [report.before, passwright.rule("Neg(x)")(lambda op: None)]
    found += [passwright.Finding(None, None, ()), passwright.Blame(None, "", None, (), 0)]
    found.append(passwright.VerificationError(passwright.Verification("equal", "")))
    return {type(each): each for each in found}


def members(cls, sample):
    fields = dict.fromkeys([*inspect.get_annotations(cls), *getattr(sample, "__dict__", ())])
    for name in sorted(
        each for each in {*fields, *vars(cls)} if not each.startswith("_") or each in PROTOCOLS
    ):
        found = getattr(cls, name, None)
        yield f"    {cls.__name__}.{name}{signature(found) if inspect.isroutine(found) else ''}"


def python_names():
    others = samples()
    for module in (passwright, passwright.testing):
        for name in sorted(module.__all__):
            thing = getattr(module, name)
            is_called = name in CONSTRUCTED or inspect.isfunction(inspect.unwrap(thing))
            yield f"{module.__name__}.{name}{signature(thing) if is_called else ''}"
            if inspect.isclass(thing) and thing.__module__.startswith("passwright"):
                yield from members(thing, others.pop(thing, None))
    for cls, sample in others.items():
        yield f"handed out: {cls.__name__}"
        yield from members(cls, sample)
    for module in (getattr(passwright.compat, name) for name in passwright.compat.__all__):
        for name in module.__all__:
            yield f"{module.__name__}.{name}{signature(getattr(module, name))}"
    yield from (f"keyword {name}" for name in FileOptions.__annotations__)
    yield from (f"option {name}" for name in OPTIONS)
    for name, hook in vars(hooks).items():
        if name.startswith("passwright_"):
            yield f"hook {name}{signature(hook)}"


def flags():
    [commands] = [
        action.choices
        for action in grammar.parser(catalog_of(passwright.default_registry()))._actions
        if action.choices
    ]
    for command, parser in commands.items():
        yield f"passwright {command}"
        for flag in (flag for action in parser._actions for flag in action.option_strings):
            if flag not in ("-h", "--help"):
                yield f"passwright {command} {flag}"


def packs():
    registry = passwright.default_registry()
    for pack in (each for each in registry.packs if each.name != "npu"):
        yield from (f"target {target.name}" for target in pack.targets)
        yield from (f"runtime {runtime.name}" for runtime in pack.runtimes)
        for each in (each for each in pack.operators if each.domain == "passwright"):
            yield f"operator {each.name} {each.version}{signature(definition_of(each).body).replace('op, ', '', 1)}"
        for name in (name for name in registry if registry[name].pack == pack.name):
            yield f"pass {name}({', '.join(registry[name].attributes)})"


def surface():
    return [*python_names(), *flags(), *packs()]


def broken_promises(promised, current):
    """The lines of `promised` that are gone, or whose calls could now mean something else."""

    def split(line):
        name, _, parameters = line.strip().partition("(")
        return name, [
            each.strip() for each in parameters.removesuffix(")").split(",") if each.strip()
        ]

    def positional(parameters):
        return list(itertools.takewhile(lambda each: not each.startswith("*"), parameters))

    def keeps(old, new):
        named = {each for each in old if not each.startswith("**")} - {"*"}
        added = {each for each in new if "=" not in each and each[0] not in "*/"} - set(old)
        return (
            named <= set(new)
            and positional(new)[: len(positional(old))] == positional(old)
            and not added
        )

    now = dict(map(split, current))
    lost = []
    for line in promised:
        name, old = split(line)
        is_pass = name.startswith("pass ")
        if name not in now or not (
            set(old) <= set(now[name]) if is_pass else keeps(old, now[name])
        ):
            lost.append(line)
    return lost


if __name__ == "__main__":
    if lost := broken_promises(PINNED.read_text().splitlines(), surface()):
        raise SystemExit("\n".join(["These are promised, and would go:", *lost]))
    PINNED.write_text("\n".join(surface()) + "\n")
