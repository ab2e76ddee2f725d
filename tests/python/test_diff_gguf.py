"""`tinytensor-check diff model.gguf --hf`, with real llama.cpp. `./run gguf` runs every case.

TINYTENSOR_LLAMA_CPP names the folder of llama.cpp, if it is not on the PATH.
TINYTENSOR_FULL_SIZE=1 adds SmolLM2-135M from the hub, and a model of a billion parameters.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tinytensor_check._cli import main

HAS_PACKAGES = find_spec("gguf") and find_spec("transformers")
MODELS, FAULTS = {}, {}
if HAS_PACKAGES:
    import gguf_files as files
    from gguf_faults import FAULTS
    from gguf_files import MODELS, diff, some_tokens
    from gguf_scores import FAULT_FORMATS, RUNS, Workshop, grades

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
ATTENTION = "model.layers.0.self_attn"
full_size = pytest.mark.skipif(
    os.environ.get("TINYTENSOR_FULL_SIZE") != "1", reason="set TINYTENSOR_FULL_SIZE=1"
)


@pytest.fixture(scope="module", autouse=True)
def workshop(tmp_path_factory, missing):
    if not HAS_PACKAGES:
        missing("gguf and transformers are needed")
    if not files.llama_cpp():
        missing("llama.cpp is neither on the PATH nor in TINYTENSOR_LLAMA_CPP")
    return Workshop(tmp_path_factory.mktemp("gguf"))


@pytest.fixture
def llama(workshop):
    return workshop.correct("llama", "Q8_0"), workshop.folder / "llama"


def assert_passes(report):
    assert (report["status"], report["warnings"]) == (0, []), report["printed"]


def assert_cannot_check(report, *words):
    assert report["status"] == 2, report["printed"]
    assert "\n" not in report["error"]
    assert all(word in report["error"] for word in words), report["error"]


@pytest.mark.parametrize("turn", range(3))
@pytest.mark.parametrize("name", MODELS)
def test_a_correct_file_passes(workshop, name, turn):
    """The models take the formats and the kinds of run in turn."""
    at = list(MODELS).index(name)
    form, run = files.FORMATS[(at + 2 * turn) % 6], RUNS[(at + turn) % 4]
    report = workshop.check_correct(name, form, *run)
    assert_passes(report)
    assert f"flash attention {run[0]}" in report["printed"]


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_gets_its_module_and_its_cause(workshop, name):
    report = workshop.check_faulty(name, FAULT_FORMATS[list(FAULTS).index(name) % 3])
    assert grades(name, report) == (True, True, True), report["printed"]


def test_a_cause_that_fits_every_layer_is_given_once(workshop):
    (failure,) = workshop.check_faulty("base_missing", "Q4_0")["failures"]
    cause = "llama.rope.freq_base is missing, so 10000 is used; the model has 500000"
    assert failure["cause"] == f"another rotary base: {cause}"


def test_the_cost_of_quantisation_is_reported(llama, tmp_path):
    report = diff(*llama, "--prompt", "they left", "--html", tmp_path / "page.html")
    assert_passes(report)
    names = ["model.embed_tokens", "model.layers.0", "model.layers.1", "logits"]
    assert [each["layer"] for each in report["costs"]] == names
    # The largest of 32 normal values is about 2.35 deviations, and 127 steps reach it.
    for each in report["costs"]:
        assert each["formats"] == ["Q8_0"]
        assert each["weights"] == pytest.approx(2.35 / 127 / 12**0.5, rel=0.05)
    assert 0.005 < report["costs"][-1]["result"] < 0.05
    assert '"costs":[["model.embed_tokens"' in (tmp_path / "page.html").read_text()


def test_norms_that_are_all_alike_pass(workshop, tmp_path):
    conversion = files.save_model("gemma2", tmp_path / "model", untrained=True)
    path = conversion.write(tmp_path / "model.gguf", "F16")
    assert_passes(diff(path, conversion.folder, *some_tokens(1)))


@pytest.mark.parametrize("name", ["llama3", "gemma2"])
def test_a_model_whose_names_are_unknown_is_lined_up_by_values(workshop, monkeypatch, name):
    workshop.correct(name, "Q4_0")
    monkeypatch.setattr("gguf.TensorNameMap.get_name", lambda *_: None)
    assert_passes(workshop.check_correct(name, "Q4_0", "on", 8))


def test_swapped_tensors_are_found_without_names(workshop, monkeypatch):
    workshop.model("llama")
    monkeypatch.setattr("gguf.TensorNameMap.get_name", lambda *_: None)
    report = workshop.check_faulty("gate_and_up_swapped", "Q8_0")
    assert grades("gate_and_up_swapped", report) == (True, True, True), report["printed"]


def test_an_attention_that_cannot_be_compared_is_no_pass(llama, monkeypatch):
    """As for a model whose attention is its own code, and not transformers' usual function."""
    monkeypatch.setattr("tinytensor_check._sources.gguf.watching._EAGER", "unknown")
    assert_cannot_check(diff(*llama), f"{ATTENTION}.o_proj", "could not be compared")


def test_a_matrix_of_one_row_may_be_stored_as_a_vector(workshop):
    assert_passes(workshop.check_correct("qwen2moe", "Q4_K_M", "on", 8))


@pytest.mark.parametrize("form", ["Q2_K", "Q3_K_M", "IQ4_NL", "TQ2_0"])
def test_the_coarsest_formats_pass(workshop, form):
    assert_passes(workshop.check_correct("llama", form, "on", 8))


@pytest.mark.parametrize("form", ["Q2_K", "Q3_K"])
@pytest.mark.parametrize("lost", [(7, slice(None)), (slice(None), 7)], ids=["row", "column"])
def test_one_lost_row_or_column_shows_in_the_coarsest_formats(workshop, tmp_path, form, lost):
    conversion = workshop.model("llama").copy()
    conversion.tensors["blk.1.ffn_up.weight"][lost] = 0
    report = diff(conversion.write(tmp_path / "model.gguf", form), conversion.folder)
    assert [each["node"] for each in report["failures"]] == ["model.layers.1.mlp.up_proj"]


def test_halves_made_from_bfloat16_get_only_a_warning(workshop, tmp_path):
    """The smallest weights are rounded twice, since they are subnormal as halves."""
    conversion = workshop.model("llama").copy()
    conversion.tensors = {name: x.bfloat16() for name, x in conversion.tensors.items()}
    report = diff(conversion.write(tmp_path / "model.gguf", "F16"), conversion.folder)
    assert report["status"] == 0 and "only the precision of BF16" in report["printed"]


def test_parameters_may_be_stored_as_keys(workshop, tmp_path):
    conversion = workshop.model("xielu").copy()
    for name in sorted(x for x in conversion.tensors if "act_fn" in x):
        values = conversion.keys.setdefault(f"xielu.{name.rpartition('.')[2]}", [])
        values.append(float(conversion.tensors.pop(name)))
    assert_passes(diff(conversion.write(tmp_path / "model.gguf", "F16"), conversion.folder))
    conversion.keys["xielu.alpha_n"][1] += 0.5
    report = diff(conversion.write(tmp_path / "model.gguf", "F16"), conversion.folder)
    (failure,) = report["failures"]
    assert failure["node"] == "model.layers.1.mlp.act_fn" and "xielu.alpha_n" in failure["cause"]


@pytest.fixture
def latent(workshop):
    """llama.cpp folds the keys' half of kv_b_proj into the queries, so it stores it transposed."""
    conversion = workshop.model("latent").copy()
    sizes = {"head_count_kv": 1, "q_lora_rank": 32, "kv_lora_rank": 32, "key_length": 48}
    sizes |= {"value_length": 32, "key_length_mla": 80, "value_length_mla": 64}
    conversion.keys |= {f"attention.{key}": value for key, value in sizes.items()}
    conversion.keys |= {"leading_dense_block_count": 1, "expert_count": 4, "expert_shared_count": 1}
    conversion.keys |= {"expert_gating_func": 2, "expert_weights_scale": 2.5}
    conversion.keys |= {"expert_weights_norm": True, "rope.dimension_count": 16}
    for layer in ("blk.0", "blk.1"):
        k, v = conversion.tensors.pop(f"{layer}.attn_kv_b.weight").view(4, 128, 32).chunk(2, 1)
        conversion.tensors |= {f"{layer}.attn_k_b.weight": k.mT, f"{layer}.attn_v_b.weight": v}
    return conversion


def test_a_layout_that_is_not_understood_is_no_fault(latent, tmp_path):
    report = diff(latent.write(tmp_path / "model.gguf", "F16"), latent.folder)
    assert_cannot_check(report, ATTENTION, "could not be compared")


@pytest.mark.parametrize("cause", ["scaled", "missing tensor"])
def test_a_routers_bias_is_checked_though_it_is_a_buffer(latent, tmp_path, cause):
    latent.tensors["blk.1.exp_probs_b.bias"] *= 1.01
    if cause == "missing tensor":
        del latent.tensors["blk.1.exp_probs_b.bias"]
    first = diff(latent.write(tmp_path / "model.gguf", "F16"), latent.folder)["failures"][0]
    assert first["node"] == "model.layers.1.mlp.gate" and first["cause"].startswith(cause)


def test_a_file_in_parts_passes(llama, tmp_path):
    split = files.llama_cpp() / "bin/llama-gguf-split"
    command = [split, "--split-max-tensors", "12", llama[0], tmp_path / "part"]
    subprocess.run(command, check=True, capture_output=True)
    assert_passes(diff(tmp_path / "part-00001-of-00002.gguf", llama[1]))


def test_a_checkpoint_without_safetensors_is_loaded_whole(llama, tmp_path):
    shutil.copy(llama[1] / "config.json", tmp_path)
    torch.save(load_file(llama[1] / "model.safetensors"), tmp_path / "pytorch_model.bin")
    report = diff(llama[0], tmp_path)
    assert_passes(report)
    assert "loaded whole" in report["printed"] and "the model has no tokenizer" in report["printed"]


@pytest.fixture(scope="module")
def faulty_build(workshop, source_dir):
    library, include = workshop.folder / "faulty.so", files.llama_cpp() / "include"
    source = source_dir / "tests/fixtures/faulty_llama_cpp.cpp"
    command = ["c++", "-std=c++20", "-shared", "-fPIC", f"-I{include}", source, "-o", library]
    subprocess.run(command, check=True)
    return library


@pytest.fixture
def spoil(faulty_build, monkeypatch):
    def plant(fault, factor=1):
        for name, value in {"LD_PRELOAD": faulty_build, "FAULT": fault, "FACTOR": factor}.items():
            monkeypatch.setenv(name, str(value))

    return plant


@pytest.mark.parametrize(
    ("op", "factor", "node"),
    [
        ("GET_ROWS", 1.001, "model.embed_tokens"),
        ("RMS_NORM", 1.001, "model.layers.0.input_layernorm"),
        ("MUL_MAT", 1.02, f"{ATTENTION}.q_proj"),
        ("ROPE", 1.001, ATTENTION),
        ("FLASH_ATTN_EXT", 1.02, ATTENTION),
        ("SOFT_MAX", 1.02, ATTENTION),
        ("ADD", 1.001, ATTENTION),
        ("SWIGLU", 1.001, "model.layers.0.mlp"),
    ],
)
def test_a_faulty_op_is_named(llama, spoil, op, factor, node):
    spoil(op, factor)
    report = diff(*llama, "--flash-attention", "off" if op == "SOFT_MAX" else "on")
    assert report["status"] == 1, report["printed"]
    first = report["failures"][0]
    assert first["node"].startswith(node), report["printed"]
    assert first["cause"].startswith("faulty op") and op in first["cause"], report["printed"]


def test_a_build_that_crashes(llama, spoil):
    spoil("crash")
    assert_cannot_check(diff(*llama), "crashed", "Segmentation fault", "--llama-cpp")


def test_a_run_that_captures_nothing(llama, spoil):
    spoil("silent")
    assert_cannot_check(diff(*llama), "none of its graph", "--llama-cpp")


def test_no_llama_cpp(llama, tmp_path, monkeypatch, capsys):
    assert_cannot_check(diff(*llama, "--llama-cpp", tmp_path), "conda install")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["diff", str(llama[0]), "--hf", str(llama[1])]) == 2
    assert "no llama.cpp with headers is on the PATH" in capsys.readouterr().out


def test_llama_cpp_is_found_on_the_path(llama, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{files.llama_cpp() / 'bin'}")
    assert main(["diff", str(llama[0]), "--hf", str(llama[1])]) == 0


@pytest.mark.parametrize(("name", "words"), [("no-such-c++", "install g++"), ("false", "C++20")])
def test_no_compiler(llama, monkeypatch, name, words):
    monkeypatch.setenv("CXX", name)
    assert_cannot_check(diff(*llama), words)


@pytest.mark.parametrize("length", [0, 10, 700, 100_000, -40])
def test_a_truncated_file(llama, tmp_path, length):
    (tmp_path / "cut.gguf").write_bytes(llama[0].read_bytes()[:length])
    assert_cannot_check(diff(tmp_path / "cut.gguf", llama[1]), "truncated", "convert it again")


@pytest.mark.parametrize("changes", [{}, {"hidden_size": 128}, {"vocab_size": 400}])
def test_a_file_of_another_model(llama, tmp_path, changes):
    files.save_model("llama", tmp_path, seed=1, **changes)
    assert_cannot_check(diff(llama[0], tmp_path, "--tokens", "3,4"), "another model", "--hf")


def test_what_is_asked_for_must_exist(workshop, llama, tmp_path):
    assert_cannot_check(diff(tmp_path / "none.gguf", llama[1]), "check the path")
    assert_cannot_check(diff(llama[0], tmp_path), "config.json")
    assert_cannot_check(diff(*llama, "--tokens", "1,320"), "no token 320")
    assert_cannot_check(diff(*llama, "--tolerance", "0.1"), "--tolerance is for traces")
    plain = workshop.correct("qwen2", "Q8_0"), workshop.folder / "qwen2"
    assert_cannot_check(diff(*plain, "--prompt", "lunch"), "no tokenizer", "--tokens")


def test_a_models_own_code_runs_only_on_request(llama, tmp_path, monkeypatch):
    folder, mark = shutil.copytree(llama[1], tmp_path / "own"), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"import transformers\nopen({str(mark)!r}, 'w').close()\n"
        "class Config(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class Model(transformers.LlamaForCausalLM):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"model_type": "own", "auto_map": classes})
    )
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    assert_cannot_check(diff(llama[0], folder), "--trust-remote-code")
    assert not mark.exists()
    assert_passes(diff(llama[0], folder, "--trust-remote-code"))
    assert mark.exists()


@full_size
@pytest.mark.parametrize("form", ["Q8_0", "Q4_K_M"])
def test_smollm2_passes(tmp_path, form):
    assert_passes(diff(files.convert_llama(SMOLLM2, tmp_path / "model.gguf", form), SMOLLM2))


def peak_memory(path, folder):
    """In bytes: of the command, and of its largest child, which is llama.cpp or the compiler."""
    code = (
        "from tinytensor_check._cli import main; assert main() == 0; "
        "print(next(x for x in open('/proc/self/status') if 'VmHWM' in x).split()[1])"
    )
    command = [sys.executable, "-c", code, "diff", path, "--hf", folder]
    options = "--llama-cpp", files.llama_cpp(), *some_tokens(16)
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as process:
        child = 0
        while process.poll() is None:
            with contextlib.suppress(OSError):
                own = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
                for each in own.split():
                    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{each}/status").read_text())
                    child = max(child, int(found[1]) if found else 0)
            time.sleep(0.05)
        printed = process.stdout.read()
    assert process.returncode == 0, printed
    return 1024 * int(printed.split()[-1]), 1024 * child


@full_size
def test_a_billion_parameters_need_less_than_4_gb(tmp_path):
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
    sizes |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 32000}
    path = tmp_path / "model.gguf"
    try:
        files.save_model("qwen2", tmp_path, **sizes).write(path, "Q8_0")
        checker, llama_cpp = peak_memory(path, tmp_path)
        size = path.stat().st_size
    finally:
        shutil.rmtree(tmp_path)
    print(
        f"file {size / 1e9:.2f} GB, checker {checker / 1e9:.2f} GB, child {llama_cpp / 1e9:.2f} GB"
    )
    assert size > 1e9 and checker + llama_cpp < 4e9 and 0 < llama_cpp < size / 2
