"""Runs the demo, and redraws the pictures of the README and the tutorial from it. It needs Chromium.

Run it as ``python tools/tutorial_images.py FOLDER``, with a folder for the demo's files.
"""

import io
import shutil
import sys
from pathlib import Path

import nibabel as nib
import PIL.Image
from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright

from multirater.workflows.demo import demo

IMAGES = Path(__file__).parents[1] / "docs/images"
MAPS = {"probability": ("cividis", 1), "disagreement": ("magma", 0.25), "epistemic": ("magma", 0.25)}
RATERS = {"generous": "#e69f00", "typical": "#009e73", "tight": "#56b4e9"}
WIDTH = 1000


def save(image: PIL.Image.Image, name: str) -> None:
    """With a palette, which keeps the file small."""
    image.convert("RGB").quantize(method=PIL.Image.Quantize.MAXCOVERAGE, kmeans=2).save(IMAGES / name, optimize=True)


def draw_maps(folder: Path, scans: list[str]) -> PIL.Image.Image:
    """A row for each scan: the predicted raters' outlines, and the three maps."""
    figure = Figure((9, 2.2 * len(scans) + 0.6), layout="constrained")
    axes = figure.subplots(len(scans), 1 + len(MAPS))
    for scan, row in zip(scans, axes, strict=True):
        files = {"image": folder / f"scans/{scan}.nii.gz"}
        files |= {path.name.removesuffix(".nii.gz"): path for path in (folder / "predictions" / scan).glob("*.nii.gz")}
        arrays = {name: nib.Nifti1Image.from_filename(path).get_fdata().squeeze().T for name, path in files.items()}
        row[0].imshow(arrays["image"], "gray", origin="lower")
        row[0].set_ylabel(scan)
        for rater, colour in RATERS.items():
            row[0].contour(arrays[f"rater_{rater}"], [0.5], colors=colour, linewidths=1)
        for panel, (name, (colours, highest)) in zip(row[1:], MAPS.items(), strict=True):
            panel.imshow(arrays[name], colours, vmin=0, vmax=highest, origin="lower")
    for panel, title in zip(axes[0], ["predicted raters", *MAPS], strict=True):
        panel.set_title(title)
    for panel, (_, highest) in zip(axes[-1, 1:], MAPS.values(), strict=True):
        figure.colorbar(panel.images[0], location="bottom", shrink=0.7, ticks=[0, highest], format="%g")
    for panel in axes.flat:
        panel.set(xticks=[], yticks=[])
    buffer = io.BytesIO()
    figure.savefig(buffer, dpi=100, bbox_inches="tight")
    return PIL.Image.open(buffer)


def main(folder: Path) -> None:
    """Write every picture in ``docs/images``."""
    demo(folder)
    cases = PIL.Image.open(folder / "evaluation/cases.png")
    save(cases.crop((0, 0, cases.width, cases.height // 4)), "case.png")
    save(draw_maps(folder, ["phantom00", "noisy"]), "maps.png")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(offline=True, viewport={"width": WIDTH, "height": 600})
        for report, last in {"audit": "#viewer", "evaluation": "nav"}.items():
            page.goto((folder / report / "report.html").resolve().as_uri())
            bottom = page.locator(last).evaluate("element => element.getBoundingClientRect().bottom")
            top = page.screenshot(full_page=True, clip={"x": 0, "y": 0, "width": WIDTH, "height": bottom + 6})
            save(PIL.Image.open(io.BytesIO(top)), f"{report}.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
