"""Files that tests write and read: scripts, wheels and notebooks."""

import json
import textwrap
import zipfile
from pathlib import Path

import nbformat

ROOT = Path(__file__).parents[2]


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def write_wheel(name, version, code="", requires=(), module=None):
    """A package of one module, in the current folder."""
    path, about = Path(f"{name}-{version}-py3-none-any.whl"), f"{name}-{version}.dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        f"{module or name}/__init__.py": code,
        f"{about}/METADATA": "\n".join([*fields, *(f"Requires-Dist: {r}" for r in requires)]),
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)
        archive.writestr(f"{about}/RECORD", "".join(f"{file},,\n" for file in files))
    return path


def write_notebook(path, *cells, parameters=None):
    code = [nbformat.v4.new_code_cell(textwrap.dedent(cell).strip()) for cell in cells]
    if parameters:
        code.insert(0, nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]}))
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=code, metadata=kernel), path)
    return Path(path)


def outputs_of(path):
    return [o for cell in nbformat.read(path, 4).cells for o in cell.get("outputs", ())]


def example_cells(name):
    cells = json.loads((ROOT / "examples" / name).read_text())["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
