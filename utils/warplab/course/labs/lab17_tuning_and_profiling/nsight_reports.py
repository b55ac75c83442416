"""wl.nsight_reports: real profiler figures to practise on."""

import tomllib
from importlib import resources
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def nsight_reports() -> "pd.DataFrame":
    """Nsight Compute's measurements of three 8192³ float32 matmuls on an H100, a row for each.

    The columns are its metrics, and `attrs["sources"]` names the report behind each row.
    """
    import pandas as pd

    text = resources.files(__package__).joinpath("nsight_reports.toml").read_text("utf-8")
    reports = tomllib.loads(text)
    table = pd.DataFrame([report["metrics"] for report in reports.values()], index=list(reports))
    table.attrs["sources"] = {name: report["source"] for name, report in reports.items()}
    return table
