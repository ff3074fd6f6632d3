"""The manual's examples compile or run, its commands have their options, and its links lead on."""

import ast
import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GPUNET_BUILD", ROOT / "build")).resolve()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
TOOLS = ("gpunet-perf", "gpunet-gnn", "gpunetctl")

# What the fragments take for granted.
SURROUNDINGS = """
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
extern struct gpunet_socket *peer;
extern struct gpunet_group *group;
extern float *gradients, *values, *features, *logits;
extern int64_t *ids;
extern void *rows, *in, *out, *stream;
extern size_t bytes, count;
void produce(void *), consume(void *), report(const char *), cudaStreamSynchronize(void *);
"""


def examples(language):
    return [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in PAGES
        for number, (kind, code) in enumerate(FENCE.findall(page.read_text()))
        if kind == language
    ]


def run(*command, **keywords):
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=60, check=False, **keywords
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def needs_plain_build():
    if "libasan" in run("ldd", BUILD / "libgpunet/libgpunet.so"):
        pytest.skip("a program built without the sanitizers cannot load this library")


@pytest.mark.parametrize("code", examples("c"))
def test_a_c_example_compiles_and_a_whole_program_runs(code, tmp_path):
    include = ROOT / "libgpunet/include"
    command = ["cc", "-xc", "-", f"-I{include}", "-Wall", "-Werror", "-Wno-unused"]
    if "int main(" in code:
        needs_plain_build()
        library = BUILD / "libgpunet"
        linking = [f"-L{library}", f"-Wl,-rpath,{library}", "-lgpunet"]
        run(*command, *linking, "-o", tmp_path / "example", input=code)
        assert run(tmp_path / "example", env=os.environ | {"GPUNET_BACKEND": "udp"})
        return
    if not re.search(r"^\{$", code, re.MULTILINE):
        headers = "".join(f"#include <gpunet/{path.name}>\n" for path in include.glob("gpunet/*"))
        body = re.sub(r"<<<.*>>>|^#include.*", "", code, flags=re.MULTILINE)
        code = f"{headers}{SURROUNDINGS}void fragment(void) {{\n{body}}}"
    run(*command, "-fsyntax-only", input=code)


@pytest.mark.parametrize("code", examples("python"))
def test_a_python_example_uses_only_what_the_package_has(code):
    package = "".join(path.read_text() for path in (ROOT / "libgpunet/python").rglob("*.py"))
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value).startswith("gpunet"):
            name = node.attr
            is_module = any((ROOT / "libgpunet/python").rglob(f"{name}*"))
            assert is_module or re.search(rf"(def|class) {name}\b|\b{name} =", package), name


def run_python(containing, directory, before="", after=""):
    """Runs the one example that has this text."""
    (code,) = [each.values[0] for each in examples("python") if containing in each.values[0]]
    needs_plain_build()
    settings = {
        "PYTHONPATH": str(ROOT / "libgpunet/python"),
        "LD_LIBRARY_PATH": str(BUILD / "libgpunet"),
        "GPUNET_BACKEND": "udp",
    }
    script = f"{before}\n{code}\n{after}"
    return run(sys.executable, "-c", script, cwd=directory, env=os.environ | settings)


def test_the_python_example_of_groups_and_sockets_runs(tmp_path):
    assert "hello" in run_python("import gpunet, numpy", tmp_path)


def test_the_python_example_of_a_table_runs(tmp_path):
    save = "import numpy; numpy.save('items.npy', numpy.arange(2**20, dtype='f4')[:, None])"
    rows = run_python("items.npy", tmp_path, save, "print(rows.tolist())")
    assert rows == "[[7.0], [1000000.0], [7.0]]\n"


def test_the_python_example_of_a_gnn_client_gets_answers(tmp_path):
    tool, store, model = BUILD / "tools/gpunet-gnn/gpunet-gnn", tmp_path / "store", tmp_path / "m"
    run(tool, "generate", "--nodes=5000", "--degree=2", "--features=4", "--out", store)
    run(tool, "random-model", "--widths=4,4,3", "--out", model)
    serve = [tool, "serve", store, "--model", model, "--listen=127.0.0.1:0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(line for line in server.stdout if "serving on" in line).split()[-1]
            before = (
                "import gpunet.gnn, numpy; x = numpy.ones((2, 4), 'f4'); real = gpunet.gnn.Client\n"
                f"gpunet.gnn.Client = lambda _: real('{address}')"
            )
            assert run_python("gnn.Client", tmp_path, before, "print(logits.shape)") == "(2, 3)\n"
        finally:
            server.kill()


@functools.cache
def help_of(tool, command):
    return run(BUILD / "tools" / tool / tool, command, "--help")


@pytest.mark.parametrize("code", examples("sh"))
def test_a_shell_example_parses_and_our_commands_have_its_options(code):
    run("bash", "-n", input=code)
    calls = rf"(?<![\w/-])({'|'.join(TOOLS)}) ([a-z-]+)([^|;&#)\n]*)"
    script = re.sub(r"(^| )#.*", "", code.replace("\\\n", " "), flags=re.MULTILINE)
    for tool, command, arguments in re.findall(calls, script):
        for option in re.findall(r" (--?[a-zA-Z][a-z-]*)", arguments):
            assert f" {option}" in help_of(tool, command), (tool, command, option)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^) ]+)\)", FENCE.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_functions_constants_and_variables_that_it_names_exist():
    names = r"\b(?:gpunet|GPUNET)_\w*[^\W_]\b"
    directories = "bpf", "ctrl", "libgpunet", "tests", "tools"
    sources = [path for name in directories for path in (ROOT / name).rglob("*") if path.is_file()]
    known = set(re.findall(names, "".join(path.read_text("latin-1") for path in sources)))
    # Another test holds this table to the code.
    keys = re.findall(r"^\| `(\w+)`", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    known |= {f"GPUNET_{key.upper()}" for key in keys}
    assert set(re.findall(names, "".join(page.read_text() for page in PAGES))) - known == set()


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
