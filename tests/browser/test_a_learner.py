"""A learner works through an exercise of lab 08, in JupyterLab in Chromium."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from browser.chromium import find_chromium
from browser.jupyterlab import OFFLINE_FLAGS, PATIENCE_SECONDS, Notebook, serving
from warplab.cli import main

LAB = "08_cuda_cpp.ipynb"
PROGRAM = r"""%%cuda
#include <cstdio>
__global__ void fill(float* x) {
    x[threadIdx.x] = 1;  // one thread's element
}
int main() {
    float* x;
    cudaMalloc(&x, 4 * sizeof(float));
    printf("launching\n");
    fill<<<1, 5>>>(x);
    return cudaDeviceSynchronize();
}"""


@pytest.fixture
def notebook(tmp_path):
    if not (chromium := find_chromium()):
        pytest.skip("needs Chromium or Chrome: run tools/chromium.sh, or set WARPLAB_CHROMIUM")
    assert main(["init", str(tmp_path / "labs")]) == 0
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with serving(tmp_path / "labs", tmp_path / "home") as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.goto(address.format(f"lab/tree/{LAB}"))
        yield Notebook(page)
        page.screenshot(path=tmp_path / "last.png")
        browser.close()


def assert_highlighted(notebook, cell):
    """C++ has the colours that the theme gives to Python, and not that of a string."""
    advice = "The extension is missing. Install the package again: make setup"
    expect(cell.locator(".warplab-cuda").first, advice).to_be_visible(timeout=30_000)
    words = ("__global__", "if", "float", "1")
    colours = {word: notebook.colour(cell, word) for word in words}
    assert colours["__global__"] == colours["if"] == notebook.colour(cell, "def")
    assert colours["1"] == notebook.colour(cell, "256")
    assert notebook.colour(cell, '"scale"') not in colours.values()
    return colours


def test_from_a_wrong_kernel_to_a_pass(notebook, tmp_path):
    page = notebook.page
    notebook.wait_for_kernel()
    notebook.menu("Run", "Run All Cells")
    expect(notebook.cells.last.locator(".jp-OutputArea")).to_contain_text("cpp.scale")
    # On a busy machine a launch shows a progress bar there, which leaves blanks behind.
    stderr = page.locator("[data-mime-type='application/vnd.jupyter.stderr']")
    assert not "".join(stderr.all_text_contents()).strip()
    cell = notebook.cell("void scale(")
    expect(cell.locator(".jp-OutputArea")).to_contain_text("cpp.scale: not started")

    index = "int i = blockIdx.x * blockDim.x + threadIdx.x"
    notebook.retype(cell, "// Your code here", f"{index}\ny[i] = factor * x[i];")
    arguments = "(x, y, np.float32(factor), np.int32(x.size))"
    notebook.retype(cell, "# Your code here", "blocks = blocks_for(x.size, 256)")
    notebook.retype(cell, "pass", f"scale_kernel((blocks,), (256,), {arguments})")
    output = notebook.run(cell)
    line = notebook.gutter_number(cell, index)
    expect(output).to_contain_text(f"Is a semicolon missing at the end of line {line}?")

    notebook.retype(cell, index, f"{index};")
    page.keyboard.press("Control+/")
    expect(cell).to_contain_text(f"// {index};")
    page.keyboard.press("Control+/")
    notebook.run(cell)
    line = notebook.gutter_number(cell, "y[i] =")
    expect(output).to_contain_text(re.compile(rf"OutOfBoundsError.*line {line} +y\[i\] =", re.S))
    expect(output).to_contain_text('For a hint, run wl.hint("cpp.scale")')

    notebook.retype(cell, "wl.check(", 'wl.hint("cpp.scale")')
    notebook.run(cell)
    expect(output.locator("em").first).to_contain_text("Hint 1 of 3")

    notebook.retype(cell, "wl.hint(", 'wl.hint("cpp.add_row", 3)')
    keyword = notebook.run(cell).locator("pre span").get_by_text("if", exact=True)
    expect(keyword).to_have_css("color", notebook.colour(cell, "def"), timeout=30_000)

    notebook.retype(cell, "wl.hint(", 'wl.check("cpp.scale", scale)')
    notebook.retype(cell, "y[i] =", "if (i < n - 1) y[i] = factor * x[i];")
    light = assert_highlighted(notebook, cell)
    notebook.run(cell)
    expect(output).to_contain_text("cpp.scale: failed")
    assert_has_picture(output)

    notebook.menu("Settings", "Theme", "JupyterLab Dark")
    expect(page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)
    assert assert_highlighted(notebook, cell)["1"] != light["1"]

    notebook.retype(cell, "y[i] =", "if (i < n) y[i] = factor * x[i];")
    notebook.run(cell)
    expect(output).to_contain_text("cpp.scale: passed")

    vectors = "np.ones(64, np.float32), np.zeros(64, np.float32)"
    notebook.retype(cell, "wl.check(", f'wl.warp_picture(wl.profile(scale, {vectors}, 2.0), "y")')
    assert "writes y: 4 sectors" in assert_has_picture(notebook.run(cell))
    assert "cpp.scale" in (tmp_path / "labs/warplab-progress.json").read_text()

    assert_a_cuda_cell_runs(notebook, cell)


def assert_a_cuda_cell_runs(notebook, cell):
    """In place of what the cell held."""
    cell.locator(".cm-line").first.click()
    notebook.page.keyboard.press("Control+a")
    notebook.page.keyboard.insert_text(PROGRAM)
    colours = [notebook.colour(cell, word) for word in ("__global__", "return", "4")]
    assert colours[0] == colours[1] != colours[2]
    output = notebook.run(cell)
    line = notebook.gutter_number(cell, "x[threadIdx.x]")
    expect(output).to_contain_text(re.compile(rf"launching.*OutOfBounds.*line {line} +x\[", re.S))
    expect(output).not_to_contain_text("Traceback")


def assert_has_picture(output):
    """One that the browser could decode. Gives its alt text."""
    picture = output.locator("img")
    expect(picture).to_be_visible()
    assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 0
    expect(picture).to_have_attribute("alt", re.compile(r"\w"))
    return picture.get_attribute("alt")
