"""What one student is set. It holds no secret, so the student's own process may see it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from warplab.classroom.custom_exercises import load_checks
from warplab.classroom.variants import variant_exercise
from warplab.course.catalogue import Catalogue, Lab, current_catalogue, use_catalogue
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
        return self._catalogue().exercise(name)

    def put_in_force(self) -> None:
        """From now on `wl.check` and `wl.summary` know the teacher's own exercises."""
        use_catalogue(self._catalogue())

    def _catalogue(self) -> Catalogue:
        modules = (load_checks(*file) for file in self.checks.items())
        own = {module.LAB: Lab(module.LAB, own_checks=module) for module in modules}
        return replace(current_catalogue(), labs={**current_catalogue().labs, **own})
