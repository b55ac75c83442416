"""Kill a worker of a training run, start the run again, and compare it with an unbroken one."""

import io
import os
import signal
import tempfile
from pathlib import Path
from typing import Any

from warplab.course.labs.lab27_many_gpus.worker_exercise import OverBudget, Wrong, on_workers
from warplab.course.labs.shared.tensors import random_tensors
from warplab.course.verdict import Answer
from warplab.errors import WorkerError

WORKERS, STEPS, FATAL_STEP, INTERVAL = 2, 17, 14, 5
IN_A_STEP, IN_A_SAVE = f"in step {FATAL_STEP}", "half-way through its second torch.save"
_ADVICE = {
    "weights": "The model's weights are not those of that step.",
    "momentum": "The optimiser's momentum is not that of that step. It has a state_dict too.",
    "generator": "The generator is not where it was, so the run will see other batches.",
}

History = list[dict[str, Any]]
"""A rank's state before each step that it took, and at the end."""


def resume(answer: Answer, death: str) -> str:
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        unbroken = _train(answer, one)[0]
        if len(unbroken) != STEPS + 1:
            raise Wrong(f"With no checkpoint it takes {len(unbroken) - 1} of {STEPS} steps.")
        try:
            _train(answer, other, death)
        except WorkerError as error:
            if error.cause != "died":
                raise
        else:
            raise Wrong(f"It never got that far. Call torch.save after every {INTERVAL} steps.")
        try:
            resumed = _train(answer, other)
        except WorkerError as error:
            if death != IN_A_SAVE:
                raise
            raise Wrong(
                f"{error}\nThe half-written file took the place of the last good one. Write under"
                " another name, and then rename it."
            ) from None

    start = STEPS + 1 - len(resumed[0])
    for rank, history in enumerate(resumed):
        if history[-1]["weights"] != unbroken[-1]["weights"]:
            raise Wrong(
                f"Rank {rank} took {len(history) - 1} more steps, and ends with other weights than"
                f" an unbroken run. {_diagnosis(history[0], unbroken, start)}"
            )
    if death == IN_A_STEP and start < FATAL_STEP - INTERVAL:
        raise OverBudget(
            f"{FATAL_STEP - 1} steps were done, and it went back to {start}. Save at least every"
            f" {INTERVAL} steps, and carry on from there."
        )
    return f"it carried on after {start} steps, and reached the unbroken run's weights exactly."


def _diagnosis(first: dict[str, Any], unbroken: History, start: int) -> str:
    steps = [n for n, state in enumerate(unbroken) if state["weights"] == first["weights"]]
    if steps and steps[0] != start:
        return (
            f"It starts from the weights after {steps[0]} steps, so {STEPS - steps[0]} were left."
        )
    wrong = [text for part, text in _ADVICE.items() if first[part] != unbroken[max(start, 0)][part]]
    return " ".join([f"It starts after {start} steps.", *wrong])


def _train(answer: Answer, folder: str, death: str | None = None) -> list[History]:
    import torch
    import torch.distributed as dist

    # A single parameter, since the all-reduces are most of a step's cost.
    x, y, weight = random_tensors(27, (64, 5), (64, 2), (2, 5))
    model = torch.nn.Linear(5, 2, bias=False, device="meta")
    model.weight = torch.nn.Parameter(weight)

    def work() -> History:
        optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
        generator, rank = torch.Generator().manual_seed(1), dist.get_rank()
        history: History = []
        saves, plain_save = [], torch.save

        def state() -> dict[str, Any]:
            return {
                "weights": [parameter.tolist() for parameter in model.parameters()],
                "momentum": [s["momentum_buffer"].tolist() for s in optimiser.state.values()],
                "generator": generator.get_state().numpy().tobytes(),
            }

        def take_step() -> None:
            history.append(state())
            rows = torch.randint(len(x), (8,), generator=generator)[rank::WORKERS]
            optimiser.zero_grad()
            ((model(x[rows]) - y[rows]) ** 2).mean().div(WORKERS).backward()
            if death == IN_A_STEP and len(history) == FATAL_STEP:
                dist.barrier()  # So that rank 0 has begun this step, and is not still saving.
                if rank == 1:
                    signal.raise_signal(signal.SIGKILL)
            dist.all_reduce(model.weight.grad)
            optimiser.step()

        def failing_save(contents: Any, f: Any, *args: Any, **options: Any) -> None:
            saves.append(f)
            if len(saves) < 2:
                return plain_save(contents, f, *args, **options)
            plain_save(contents, whole := io.BytesIO(), *args, **options)
            half = whole.getvalue()[: whole.tell() // 2]
            if isinstance(f, str | os.PathLike):
                Path(f).write_bytes(half)
            else:
                f.write(half)
                f.flush()
            signal.raise_signal(signal.SIGKILL)

        if death == IN_A_SAVE:
            torch.save = failing_save
        answer(model, optimiser, generator, take_step, STEPS, Path(folder, "checkpoint.pt"))
        return [*history, state()]

    return on_workers(WORKERS, work).results
