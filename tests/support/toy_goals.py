"""Goals that only a test has."""

from dataclasses import replace
from types import SimpleNamespace

from warplab.course.catalogue import COURSE, use_catalogue


def give_lab_00(*goals):
    lab = COURSE.labs["00"]
    checks = SimpleNamespace(EXERCISES=lab.checks.EXERCISES, GOALS=goals)
    use_catalogue(replace(COURSE, labs={**COURSE.labs, "00": replace(lab, own_checks=checks)}))
