"""Checks for pack authors: the ones that the standard passes get. They need onnxruntime."""

from passwright._check.outcomes import RuleOutcome
from passwright.testing._contract import check_pass
from passwright.testing._golden import GoldenCase, golden_cases
from passwright.testing._probe import ProbeFault, probe
from passwright.testing._probe_cases import probe_cases
from passwright.testing._rules import check_pack

__all__ = [
    "GoldenCase",
    "ProbeFault",
    "RuleOutcome",
    "check_pack",
    "check_pass",
    "golden_cases",
    "probe",
    "probe_cases",
]
