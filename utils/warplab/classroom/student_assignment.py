"""What one student is set. It holds no secret, so the student's own process may see it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from warplab.classroom.custom_exercises import load_checks
from warplab.classroom.variants import variant_exercise
from warplab.course.catalogue import EXERCISES, GOALS, LABS, find_exercise
from warplab.course.verdict import Exercise


@dataclass(frozen=True)
class StudentAssignment:
    gpu: str
    exercises: tuple[str, ...]
    variants: Mapping[str, str] = field(default_factory=dict)
    """For an exercise that is set in a variant, that variant's name."""
    checks: Mapping[str, str] = field(default_factory=dict)
    """The text of the modules that hold a teacher's own exercises, by file name."""
    gpu_file: str | None = None
    """The text that describes the GPU, if the table lacks it."""

    def exercise(self, name: str) -> Exercise:
        """As this student is set it."""
        if name in self.variants:
            return variant_exercise(name, self.variants[name])
        for file_name, text in self.checks.items():
            for own in load_checks(file_name, text).EXERCISES:
                if own.name == name:
                    found: Exercise = own
                    return found
        return find_exercise(name)

    def put_in_force(self) -> None:
        """From now on `wl.check` and `wl.summary` know the teacher's own exercises."""
        for file_name, text in self.checks.items():
            module = load_checks(file_name, text)
            LABS[module.LAB] = list(module.EXERCISES)
            GOALS[module.LAB] = list(getattr(module, "GOALS", []))
            EXERCISES.update({exercise.name: exercise for exercise in module.EXERCISES})
