"""What the results of the probes mean. These decide from facts alone, and touch no GPU."""

from collections.abc import Mapping, Sequence

from warplab.doctor.findings import Finding
from warplab.model.timing import Timing, format_seconds
from warplab.runtime.real_gpu.why_unusable import (
    NOT_FOUND,
    Machine,
    Reason,
    Version,
    how_to_reach_a_gpu,
)

_EMULATE = "WARPLAB_BACKEND=emulator lets you go on. Please report this."


def _sentence(words: str) -> str:
    return f"{words[:1].upper()}{words[1:]}." if words else ""


def judge_compilers(
    nvrtc: Version, linker: Version, known: Sequence[Version], outside: Mapping[str, str]
) -> Finding:
    """`outside` has the path of each library that was not found in Python's environment."""
    text = "NVRTC {}.{} and nvJitLink {}.{}, for sm_{}{} to sm_{}{}."
    text = text.format(*nvrtc, *linker, *min(known), *max(known))
    if outside:
        text += f" From outside this environment: {', '.join(outside.values())}."
    if linker[0] != nvrtc[0] or linker < nvrtc:
        cure = "Install nvJitLink at NVRTC's version, and take any other CUDA off LD_LIBRARY_PATH."
        return Finding("WARN", "Compilers", f"{text} That linker may refuse their code.", cure)
    return Finding("note" if outside else "ok", "Compilers", text)


def judge_driver(machine: Machine, reason: Reason | None) -> Finding:
    """`reason` is None if a GPU passed its test launch."""
    if reason and reason.is_fault:
        cure = (
            _sentence(reason.cure) or "Mend any package named here, and see what nvidia-smi says."
        )
        text = f"{_sentence(reason.cause)} The course goes on with the emulator."
        return Finding("WARN", "Driver", text, cure)
    if not machine.driver:
        return Finding("note", "Driver", "There is no NVIDIA driver. The emulator needs none.")
    text = "The NVIDIA driver supports CUDA {}.{}.".format(*machine.driver)
    if machine.toolkit and machine.driver < machine.toolkit:
        text += " The compilers are newer."
        if not reason:
            text += " A test launch worked, but PTX that is handed to the driver would be refused."
        return Finding("note", "Driver", text, "If you meet UNSUPPORTED_PTX_VERSION, update it.")
    return Finding("ok", "Driver", f"{text} The compilers are no newer.")


def judge_backend(line: str, asked: str, machine: Machine, reason: Reason | None) -> Finding:
    """`line` is what `setup` says, and `asked` is WARPLAB_BACKEND."""
    text = f'wl.setup() says "{line.removeprefix("warplab: ")}"'
    if not reason:
        return Finding("ok", "Backend", text)
    if asked == "emulator":
        return Finding("note", "Backend", f"{text} {_sentence(str(reason))}")
    advice = how_to_reach_a_gpu(machine) if reason == Reason(NOT_FOUND) else ""
    if asked == "gpu":
        return Finding("WARN", "Backend", f"{text} WARPLAB_BACKEND asks for a GPU.", advice)
    return Finding("note", "Backend", text, advice)


def judge_result(
    language: str, wrong_values: int, built_for: int | None, capability: tuple[int, int]
) -> Finding:
    """`built_for` is the architecture that the kernel itself reported, such as 75."""
    if wrong_values:
        return Finding("FAIL", language, f"A kernel got {wrong_values} values wrong.", _EMULATE)
    if built_for is None:
        return Finding("ok", language, "A kernel compiled, ran and gave the right values.")
    text = f"A kernel compiled for sm_{built_for}, ran and gave the right values."
    if built_for // 10 != capability[0] or built_for % 10 > capability[1]:
        text += " But the GPU is sm_{}{}.".format(*capability)
        return Finding("WARN", language, text, "Upgrade the CUDA packages to ones that know it.")
    return Finding("ok", language, text)


def judge_timer(backend: str, short: Timing, long: Timing) -> Finding:
    """A timer that did not wait would give a launch's own cost for both kernels."""
    kind = "measured" if backend == "gpu" else "predicted"
    if {short.kind, long.kind} != {kind}:
        return Finding("FAIL", "Timer", f"Times on the {backend} are not {kind}.", _EMULATE)
    brief, lasting = (format_seconds(timing.seconds, 2) for timing in (short, long))
    times = f"{brief} for a short kernel and {lasting} for a long one"
    if not 0 < 3 * short.seconds < long.seconds:
        cure = "Stop whatever else nvidia-smi lists, and try again. " * (backend == "gpu")
        text = f"wl.bench does not follow a kernel's work: it {kind} {times}."
        return Finding("WARN", "Timer", text, f"{cure}If it lasts, please report this.")
    if backend == "gpu":
        return Finding("ok", "Timer", f"wl.bench waits for the GPU. It measured {times}.")
    text = f"Times are predictions for the {long.gpu}, not measurements: {times}."
    return Finding("ok", "Timer", text)


def judge_later_labs(torch_lacks_gpu: bool, has_c_compiler: bool) -> list[Finding]:
    """Where a real GPU is in use."""
    findings = []
    if torch_lacks_gpu:
        text = "PyTorch cannot use the GPU, so its operations and cuBLAS will not be measured."
        cure = "Install a build for your driver's CUDA: python -m warplab_setup --torch cuda"
        findings.append(Finding("WARN", "Later labs", text, cure))
    if not has_c_compiler:
        text = "Triton needs a C compiler to launch on a GPU, and there is none."
        cure = "On Debian or Ubuntu: sudo apt install gcc python3-dev"
        findings.append(Finding("WARN", "Later labs", text, cure))
    return findings
