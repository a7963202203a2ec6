"""The two tests that compare a family's pictures with diffusers' own."""

import pytest

from tests.conftest import PATHS
from tests.support.flow_cases import CAN_FAIL, PASS_MARK
from tests.support.pictures import psnr


def comparisons(cases, generate, expected, *, host_only, cpu_mark):
    """`generate` takes a case and a path's options. Cases in `host_only` run on no GPU."""

    def score(name, case, record_property, **options):
        record_property("psnr", ratio := float(psnr(generate(case, **options), expected()[name])))
        return ratio

    @pytest.mark.parametrize(
        ("name", "path_options"),
        [(name, path) for name in cases for path in (["cpu"] if name in host_only else PATHS)],
        indirect=["path_options"],
    )
    def matches(name, path_options, record_property):
        mark = cpu_mark if path_options["device"] == "cpu" else PASS_MARK
        assert score(name, cases[name], record_property, **path_options) >= mark

    @pytest.mark.parametrize("name", cases)
    def notices_a_wrong_input(name, record_property):
        for wrong in cases[name].mistakes():
            assert score(name, wrong, record_property) <= CAN_FAIL

    return matches, notices_a_wrong_input
