"""Where a launch's predicted time goes, and how busy each unit is meanwhile."""

from warplab.model.timing import format_seconds
from warplab.runtime.device.emulation import LaunchProfile
from warplab.runtime.timing.profiling import Profile
from warplab.views.drawing.canvas import BLUE, GREY, MARGIN, ORANGE, PALE_GREY, Canvas, Picture
from warplab.views.profiles.selection import launch_name, listed, longest
from warplab.wording import counted, percent, shortened

LEFT, BAR_WIDTH, ROW_HEIGHT = 230, 520, 22
NANOSECOND = 1e-9


def measured_notes(profile: Profile) -> list[str]:
    if not (timing := profile.measured):
        return []
    count = len(profile.launches)
    what = f"All {count:,} launches together take" if count > 1 else "The launch takes"
    return [f"{what} {timing.duration}, measured on the {timing.gpu}."]


def time_picture(profile: Profile, *, launch: int | str | None = None) -> Picture:
    """The parts of the predicted time, which add up, and the units' busy times, which overlap."""
    chosen = longest(profile, launch)
    timing = chosen.predicted
    title = f"{launch_name(profile, chosen)}: {timing!r}"
    canvas, text = Canvas(), list[str]()
    y = canvas.heading(title) + 4

    parts = {name: s for name, s in chosen.prediction.parts.items() if s >= NANOSECOND}
    busy = {name: seconds for name, seconds in chosen.busy.items() if seconds > 0}
    busy = dict(sorted(busy.items(), key=lambda item: -item[1]))
    for heading, amounts in (
        ("Where the time goes. These add up.", parts),
        ("How long each unit is busy. They work at the same time, so these overlap.", busy),
    ):
        canvas.text(MARGIN, y, heading, 13)
        text.append(heading)
        y, start = y + 14, 0.0
        for name, seconds in amounts.items():
            share, duration = seconds / timing.seconds, format_seconds(seconds, 2)
            duration = duration if seconds >= NANOSECOND else "<1 ns"
            _draw_bar(canvas, y, chosen, name, start, share)
            canvas.text(LEFT + BAR_WIDTH + 44, y + 8, percent(share), 12, anchor="end")
            canvas.text(LEFT + BAR_WIDTH + 124, y + 8, duration, 12, GREY, "end")
            bar = " " * round(30 * start) + "#" * round(30 * min(1, share))
            text.append(f"  {name:<33}{percent(share):>5}{duration:>12}  {bar}".rstrip())
            start += share if amounts is parts else 0
            y += ROW_HEIGHT
        y += 18
    for share in (0, 0.25, 0.5, 0.75, 1):
        canvas.text(LEFT + share * BAR_WIDTH, y - 14, percent(share), 11, GREY, "middle")
    canvas.text(LEFT + BAR_WIDTH / 2, y + 2, "share of the predicted time", 11, GREY, "middle")

    notes = measured_notes(profile)
    if profile.left_out:
        notes.append(f"No prediction covers {profile.left_out}.")
    if idle := [name for name in chosen.busy if name not in busy]:
        notes.append(f"Not used at all: {listed(idle)}.")
    if others := len(profile.launches) - 1:
        share = timing.seconds / profile.predicted.seconds
        rest = counted(others, "other")
        notes.append(f"This launch has {percent(share)} of the predicted time, beside {rest}.")
    return canvas.finish(y + 26, title, "\n".join(text), notes)


def _draw_bar(
    canvas: Canvas, y: float, launch: LaunchProfile, name: str, start: float, share: float
) -> None:
    is_busiest = name == max(launch.busy, key=launch.busy.__getitem__)
    canvas.text(LEFT - 10, y + 8, shortened(name, 32), 12, anchor="end")
    canvas.box(LEFT, y, BAR_WIDTH, 16, PALE_GREY)
    wide = max(1, min(1, share) * BAR_WIDTH)
    left = min(start * BAR_WIDTH, BAR_WIDTH - wide)
    canvas.box(LEFT + left, y, wide, 16, ORANGE if is_busiest else BLUE)
