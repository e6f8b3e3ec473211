"""Pipelines for imaginary devices."""

import passwright
import passwright_standard


def pipeline_for(*targets, **options):
    """The default pipeline with the first of these targets, and no installed pack."""
    registry = passwright.PassRegistry()
    passwright_standard.passwright_register_passes(registry)
    for target in targets:
        registry.add_target(target)
    return passwright.build_pipeline(target=targets[0].name, registry=registry, **options)


def partitions(result):
    return [[node.op_type for node in function] for function in result.functions.values()]
