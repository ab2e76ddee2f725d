"""Outside projects get the library in each supported way and mode, with each compiler and Eigen."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import manual
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional as F
from torch.testing import assert_close

from scripts import mpi

SOURCE = Path(__file__).resolve().parents[2]
CONSUMER = SOURCE / "tests/packaging/consumer"
SAMPLE = SOURCE / "examples/data/fashion-mnist-sample"
# Optimising the library would double the time of these tests, and show nothing more.
QUICK_LIBRARY = "-DTINYTENSOR_COMPILED_FLAGS=-O0"
COMPILER = shlex.split(os.environ.get("CXX") or "c++")
COMPILED_MODE = ["-std=c++20", "-DTINYTENSOR_COMPILED", "-I", SOURCE / "include"]


def call(*command, cwd=None, check=True, env=None):
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 0 or not check, result.stdout[-8000:]
    return result


@pytest.fixture(scope="session")
def tool(missing):
    return lambda name: shutil.which(name) or missing(f"{name} is not on the PATH")


@pytest.fixture(scope="session")
def eigen(tmp_path_factory):
    """The include folder of the Eigen that CMake finds by default."""
    folder = tmp_path_factory.mktemp("probe")
    call("cmake", "-S", SOURCE / "cmake/probe", "-B", folder)
    return (folder / "eigen.txt").read_text().strip()


@pytest.fixture
def library(bin_dir, missing):
    """The build folder's tinytensor::compiled, which COMPILER has made."""
    archive = bin_dir.parent / "libtinytensor_compiled.a"
    return archive if archive.exists() else missing(f"{archive} is not built")


@pytest.fixture
def eigen5(missing):
    return os.environ.get("EIGEN5_PREFIX") or missing("EIGEN5_PREFIX does not name an Eigen 5")


@pytest.fixture
def libcxx(tool, missing, tmp_path):
    (tmp_path / "probe.cpp").write_text("#include <string>\nint main() {}\n")
    command = [tool("clang++"), "-stdlib=libc++", "probe.cpp"]
    if call(*command, cwd=tmp_path, check=False).returncode != 0:
        missing("clang++ has no libc++")
    return ["-DCMAKE_CXX_COMPILER=clang++", "-DCMAKE_CXX_FLAGS=-stdlib=libc++"]


def build_consumer(folder, method, targets, *options):
    python = f"-DTINYTENSOR_PYTHON={sys.executable}"
    settings = [f"-DMETHOD={method}", python, QUICK_LIBRARY, *options]
    call("cmake", "-S", CONSUMER, "-B", folder, *settings)
    build_targets(folder, *targets)


def build_targets(folder, *targets):
    call("cmake", "--build", folder, "--target", *targets)


def library_is_built(folder):
    return any(folder.rglob("libtinytensor_compiled.a"))


def without_the_checkout():
    """The environment of a user, whose Python cannot import the checker's source."""
    folders = os.environ["PYTHONPATH"].split(os.pathsep)
    kept = [folder for folder in folders if folder != str(SOURCE / "python")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(kept)}


def assert_example_passes(folder, compiler, *libraries):
    call(*compiler, SOURCE / "examples/two_layer.cpp", *libraries, cwd=folder)
    call(folder / "a.out", cwd=folder)
    check = call(sys.executable, folder / "generated/test.py", env=without_the_checkout())
    assert check.stdout.splitlines()[-1] == "TEST PASSED"


def test_plain_gcc_command(tmp_path, tool, eigen):
    flags = ["-std=c++20", "-I", SOURCE / "include", "-I", eigen]
    assert_example_passes(tmp_path, [tool("g++"), *flags])


def test_compiled_mode_by_hand(tmp_path, tool, eigen):
    """The commands of docs/install.md."""
    compiler = [tool("g++"), *COMPILED_MODE]
    call(*compiler, "-I", eigen, "-c", *SOURCE.glob("src/*.cpp"), cwd=tmp_path)
    call(tool("ar"), "rcs", "libtinytensor.a", *tmp_path.glob("*.o"), cwd=tmp_path)
    assert_example_passes(tmp_path, compiler, "libtinytensor.a")


def test_a_program_in_compiled_mode_needs_no_eigen(tmp_path, library):
    assert_example_passes(tmp_path, [*COMPILER, *COMPILED_MODE], library)


def test_cpack_archive_serves_both_modes_and_ctest(tmp_path, tool, eigen5):
    no_zlib = "-DCMAKE_DISABLE_FIND_PACKAGE_ZLIB=ON"
    call("cmake", "-S", SOURCE, "-B", tmp_path / "library", no_zlib)
    call("cpack", cwd=tmp_path / "library")
    assert not library_is_built(tmp_path)
    (archive,) = (tmp_path / "library").glob("tinytensor-*.tar.gz")
    call("cmake", "-E", "tar", "xf", archive, cwd=tmp_path)
    prefix = (tmp_path / archive.name.removesuffix(".tar.gz")).rename(tmp_path / "moved prefix")
    shutil.rmtree(tmp_path / "library")
    assert not any("march" in file.read_text() for file in prefix.rglob("*.cmake"))

    build = tmp_path / "consumer build"
    options = [f"-DCMAKE_PREFIX_PATH={prefix};{eigen5}", f"-DCMAKE_CXX_COMPILER={tool('g++')}"]
    build_consumer(build, "find_package", ["kernel"], *options)
    assert not library_is_built(build)
    build_targets(build, "compiled_kernel", "linked")
    assert_state_is_shared(build)
    # A passing script left by an earlier run must not make a silent program pass.
    (build / "tinytensor-tests/silent").mkdir(parents=True)
    call(build / "kernel", cwd=build / "tinytensor-tests/silent")

    ctest = ["ctest", "--parallel", "4", "--output-on-failure"]
    result = call(*ctest, cwd=build, check=False, env=without_the_checkout())
    assert result.returncode != 0
    failed = (build / "Testing/Temporary/LastTestsFailed.log").read_text().split()
    assert sorted(failed) == ["2:faulty", "3:silent", "4:crashing"], result.stdout
    report = " ".join(result.stdout.split())
    for words in ["my_square", "backward", "did not call generate_test", "ended with status 3"]:
        assert words in report


def assert_state_is_shared(build):
    """Between a program and its plug-in: in two modes, three builds and four ways to link."""
    programs = list(build.glob("linked-*"))
    assert len(programs) == 2 * 3 * 4
    # The portable kernels are the ones whose code differs with -march.
    portable = {**os.environ, "TINYTENSOR_ISA": "portable"}
    for program in programs:
        assert call(program, SAMPLE, env=portable).stdout.splitlines() == [
            "labels 500",
            "graph 1",
            "graph under the guard 0",
            "same draw 1",
            "threads 5",
            "gradient 216",
            "products 1",
            "caught",
        ], program.name


def test_add_subdirectory_with_gcc(tmp_path, tool, missing):
    compiler = f"-DCMAKE_CXX_COMPILER={tool('g++')}"
    # FetchContent comes down to this too, and its test builds the compiled library.
    build_consumer(tmp_path, "add_subdirectory", ["kernel"], f"-DSOURCE={SOURCE}", compiler)
    call("ctest", "--no-tests=error", "--output-on-failure", "-R", "^kernel$", cwd=tmp_path)
    call("cmake", "--install", tmp_path, "--prefix", tmp_path / "installed")
    assert not (tmp_path / "installed").exists()

    if not (tmp_path / "CMakeFiles/parts.dir").exists():
        missing(f"the optional targets need protozero and {mpi.ADVICE}")
    build_targets(tmp_path, "parts")
    assert call(tmp_path / "parts", cwd=tmp_path).stdout.startswith('cannot load "absent.onnx"')


def test_fetch_content_with_clang_and_libcxx(tmp_path, tool, libcxx):
    origin = tmp_path / "origin"
    for folder in ["cmake", "include", "src"]:
        shutil.copytree(SOURCE / folder, origin / folder)
    shutil.copy(SOURCE / "CMakeLists.txt", origin)
    git = [tool("git"), "-C", origin, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    call(*git, "init", "--initial-branch=main")
    call(*git, "add", ".")
    call(*git, "commit", "--no-gpg-sign", "--message=Copy the library")

    build = tmp_path / "build"
    source = f"-DSOURCE={origin.as_uri()}"
    build_consumer(build, "FetchContent", ["linked", "kernel", "compiled_kernel"], source, *libcxx)
    assert_state_is_shared(build)
    call("ctest", "--no-tests=error", "--output-on-failure", "-R", "kernel", cwd=build)


def test_wheel_checks_the_sample(tmp_path):
    # setuptools builds inside the source folder, so it gets a copy.
    leftovers = shutil.ignore_patterns("build", "*.egg-info", "__pycache__", ".*")
    source = shutil.copytree(SOURCE / "python", tmp_path / "source", ignore=leftovers)
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-index"]
    environment = without_the_checkout()
    call(*pip, "wheel", *offline, "--no-build-isolation", source, cwd=tmp_path, env=environment)
    (wheel,) = tmp_path.glob("tinytensor_check-*-py3-none-any.whl")
    site = tmp_path / "site"
    call(*pip, "install", *offline, "--target", site, wheel, env=environment)

    def files(folder):
        found = (folder / "tinytensor_check").rglob("*")
        kept = (path for path in found if path.is_file() and path.suffix != ".pyc")
        return {path.relative_to(folder) for path in kept}

    assert files(site) == files(source)

    # Without the copy of the checker that lies beside it, the sample needs the installed one.
    copy = shutil.ignore_patterns("tinytensor_check")
    sample = shutil.copytree(SOURCE / "generated/sample", tmp_path / "sample", ignore=copy)
    environment["PYTHONPATH"] = os.pathsep.join([str(site), environment["PYTHONPATH"]])
    command = [site / "bin/tinytensor-check", "check", "test.py", "--html", "report.html"]
    assert call(*command, cwd=sample, env=environment).stdout.splitlines()[-1] == "TEST PASSED"
    assert (sample / "report.html").stat().st_size > 0


@pytest.fixture
def build_samples(tmp_path, library, eigen):
    """Compiles a context of tests/samples with the manual's code in it, and gives the program."""

    def build(context, *options):
        flags = [*COMPILED_MODE, "-isystem", eigen, "-pthread"]
        call(*COMPILER, *flags, manual.fill(context, tmp_path), library, *options, cwd=tmp_path)
        return tmp_path / "a.out"

    return build


def assert_script_passes(folder):
    check = call(sys.executable, folder / "generated/test.py")
    assert check.stdout.splitlines()[-1] == "TEST PASSED"


def assert_samples_run(folder):
    (folder / "fashion-mnist").symlink_to(SAMPLE)
    printed = call(folder / "a.out", cwd=folder).stdout
    assert manual.find("training", "trainable", language="").code in printed
    for name in ["out/step.py", "monitor.csv", "monitor.svg", "runs/first", "y.safetensors"]:
        assert (folder / name).exists()
    assert_script_passes(folder)


def test_samples_of_the_manual_run(tmp_path, build_samples):
    build_samples("pages.cpp.in", "-lz")
    assert_samples_run(tmp_path)


def test_samples_of_the_manual_run_header_only(tmp_path, tool, eigen):
    flags = ["-std=c++20", "-I", SOURCE / "include", "-isystem", eigen, "-pthread"]
    call(tool("clang++"), *flags, manual.fill("pages.cpp.in", tmp_path), "-lz", cwd=tmp_path)
    assert_samples_run(tmp_path)


def test_image_samples_run(tmp_path, build_samples, missing):
    probe = ["-E", "-include", "jconfig.h", "-include", "png.h", "-x", "c++", os.devnull]
    if call(*COMPILER, *probe, check=False).returncode != 0:
        missing("the samples need Debian's libjpeg-dev and libpng-dev")
    for name in ["cat", "dog"]:
        (tmp_path / "photos" / name).mkdir(parents=True)
        shutil.copy(SOURCE / "docs/images/report.png", tmp_path / "photos" / name)
    call(build_samples("vision.cpp.in", "-ljpeg", "-lpng", "-lz"), cwd=tmp_path)


def test_onnx_samples_run_and_fine_tune_as_pytorch_does(tmp_path, build_samples, missing):
    probe = ["-E", "-include", "protozero/version.hpp", "-x", "c++", os.devnull]
    if call(*COMPILER, *probe, check=False).returncode != 0:
        missing("the samples need protozero (Debian's libprotozero-dev)")
    # Here, because without onnx the import skips its importer.
    from tests.python.onnx_jobs import helper, model_of, onnx

    torch.manual_seed(0)
    weights = {"w1": torch.randn(4, 5), "b1": torch.randn(5), "w2": torch.randn(5, 3)}
    image, images, labels = torch.randn(1, 4), torch.randn(6, 4), torch.randint(3, (6,))
    save_file({"image": image, "images": images, "labels": labels}, tmp_path / "data.safetensors")
    nodes = [
        helper.make_node("MatMul", ["input", "w1"], ["product"]),
        helper.make_node("Add", ["product", "b1"], ["/layer1/Add_output_0"]),
        helper.make_node("Tanh", ["/layer1/Add_output_0"], ["active"]),
        helper.make_node("MatMul", ["active", "w2"], ["output"]),
    ]
    stored = {name: weight.numpy() for name, weight in weights.items()}
    model = model_of(nodes, {"input": image.numpy()}, ["output"], stored)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, tmp_path / "model.onnx")

    call(build_samples("onnx.cpp.in"), cwd=tmp_path)

    def forward(x):
        product = x @ weights["w1"]
        hidden = product + weights["b1"]
        values = [product, hidden, hidden.tanh(), hidden.tanh() @ weights["w2"]]
        return {node.output[0]: value for node, value in zip(nodes, values, strict=True)}

    expected = forward(image)
    assert_close(load_file(tmp_path / "all.safetensors"), expected)
    seen = {"output": expected["output"], "hidden": expected["/layer1/Add_output_0"]}
    assert_close(load_file(tmp_path / "seen.safetensors"), seen)

    optimizer = torch.optim.AdamW([weight.requires_grad_() for weight in weights.values()], lr=1e-4)
    F.cross_entropy(forward(images)["output"], labels).backward()
    optimizer.step()
    # A hundredth of the step, which moves each weight by about the learning rate.
    assert_close(load_file(tmp_path / "tuned.safetensors"), weights, rtol=0, atol=1e-6)
    assert_script_passes(tmp_path)


def test_mpi_sample_on_two_ranks_follows_pytorch(tmp_path, build_samples, missing):
    if not mpi.installed():
        missing(f"the sample needs {mpi.ADVICE}")
    torch.manual_seed(0)
    # The ranks cut the last batch into two rows and one, which only their weights even out.
    rows = 2 * 128 + 3
    x, labels = torch.randn(rows, 8), torch.randint(3, (rows,))
    save_file({"x": x, "labels": labels}, tmp_path / "data.safetensors")

    mpi_flags = shlex.split(call("mpicxx", "-show").stdout)[1:]
    program = build_samples("distributed.cpp.in", *mpi_flags)
    environment = {**os.environ, **mpi.LOCAL_SETTINGS}
    call(*mpi.launcher(2), "--timeout", "200", program, cwd=tmp_path, env=environment)

    first, second = (load_file(tmp_path / f"rank{rank}.safetensors") for rank in range(2))
    assert not torch.equal(first["first_weight"], second["first_weight"])
    assert torch.equal(first["weight"], second["weight"])

    weight, bias = first["first_weight"].requires_grad_(), first["first_bias"].requires_grad_()
    optimizer = torch.optim.AdamW([weight, bias], lr=1e-3)
    for batch in first["order"].split(128):
        optimizer.zero_grad()
        F.cross_entropy(F.linear(x[batch], weight, bias), labels[batch]).backward()
        optimizer.step()
    assert_close(second["last_gradient"], weight.grad)
    checkpoint = load_file(tmp_path / "run.safetensors")
    assert_close([checkpoint["model.weight"], checkpoint["model.bias"]], [weight, bias])


def test_missing_libraries_are_set_up_with_only_pip(tmp_path, missing):
    if os.environ.get("CI") != "true":
        missing("it downloads packages, so it runs only with CI=true")
    hide = tmp_path / "hide.cmake"
    hide.write_text("set(CMAKE_FIND_USE_CMAKE_SYSTEM_PATH OFF)\n")
    tools = tmp_path / "tools/bin"
    tools.mkdir(parents=True)
    for name in ["cmake", "make", "c++", "as", "ld", "ar", "uname"]:
        (tools / name).symlink_to(shutil.which(name))
    environment = {
        **os.environ,
        "PATH": str(tools),
        "CMAKE_PREFIX_PATH": "",
        "CMAKE_TOOLCHAIN_FILE": str(hide),
        "DEPS_DIR": str(tmp_path / "deps"),
    }
    code = (
        "from scripts.dependencies import *\n"
        "provide_libraries(list(CPP_PACKAGES))\n"
        "print('still missing:', probe('missing.txt'))"
    )
    first = call(sys.executable, "-c", code, cwd=SOURCE, env=environment).stdout
    for words in ["py-rattler", "Installing eigen", "Installing zlib", "Installing catch2"]:
        assert words in first
    assert first.endswith("still missing: []\n")
    second = call(sys.executable, "-c", code, cwd=SOURCE, env=environment).stdout
    assert second == "still missing: []\n"
