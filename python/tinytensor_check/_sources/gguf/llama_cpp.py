"""Finds the user's llama.cpp, compiles capture.cpp against it, and runs that."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from ..._errors import CannotCheckError

INSTALL = (
    "install it with `conda install -c conda-forge llama.cpp`, "
    "or give --llama-cpp the folder that holds its include/ and lib/"
)
FLASH = {"auto": -1, "off": 0, "on": 1}
_PROGRAMS = ("llama-cli", "llama-quantize", "llama-server")
_REFUSED = 3


class RefusedError(CannotCheckError):
    """llama.cpp does not load the file."""


def _folder_of(prefix: Path, folders: Sequence[str], pattern: str) -> Path | None:
    return next((prefix / each for each in folders if any((prefix / each).glob(pattern))), None)


def _layout(prefix: Path) -> tuple[Path, Path, Path] | None:
    """The folders of llama.h, ggml.h and the libraries, in an installation or built sources."""
    llama = _folder_of(prefix, ["include", "../include"], "llama.h")
    ggml = _folder_of(prefix, ["include", "ggml/include", "../ggml/include"], "ggml.h")
    folders = ["lib", "lib64", "bin", "build/bin"]
    library = _folder_of(
        prefix, folders, "libllama.dylib" if sys.platform == "darwin" else "libllama.so"
    )
    return (llama, ggml, library) if llama and ggml and library else None


def _find(prefix: Path | None) -> tuple[Path, Path, Path]:
    if prefix is not None:
        if layout := _layout(prefix.resolve()):
            return layout
        raise CannotCheckError(f"{prefix} lacks llama.cpp's headers or shared libraries; {INSTALL}")
    for program in filter(None, map(shutil.which, _PROGRAMS)):
        if layout := _layout(Path(program).resolve().parents[1]):
            return layout
    raise CannotCheckError(f"no llama.cpp with headers is on the PATH; {INSTALL}")


def _compiler() -> tuple[str, ...]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for name, *options in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if path := shutil.which(name):
            return path, *options
    raise CannotCheckError(
        "a C++ compiler is needed to build a small program against llama.cpp; "
        "install g++ or clang++, or name one in CXX"
    )


@cache
def _built(
    compiler: tuple[str, ...], llama: Path, ggml: Path, library: Path
) -> TemporaryDirectory[str]:
    """The folder of the program, which lasts as long as this process."""
    folder = TemporaryDirectory(prefix="tinytensor-check-")
    command = [
        *(*compiler, "-std=c++20", str(Path(__file__).with_name("capture.cpp"))),
        *(f"-I{llama}", f"-I{ggml}", f"-L{library}", f"-Wl,-rpath,{library}"),
        *("-lllama", "-lggml", "-lggml-base", "-ldl", "-o", f"{folder.name}/capture"),
        *(["-Wl,--allow-shlib-undefined"] if sys.platform == "linux" else []),
    ]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = done.stderr.splitlines() or [f"exit status {done.returncode}"]
        reason = next((line for line in lines if "error" in line), lines[0])
        raise CannotCheckError(
            f"{compiler[0]} cannot build against the llama.cpp in {library.parent} ({reason}); "
            "it needs a C++20 compiler, named in CXX, and a recent llama.cpp"
        )
    return folder


class LlamaCpp:
    """One build of llama.cpp, running one file on the CPU."""

    def __init__(self, prefix: Path | None, model: Path) -> None:
        *headers, self.library = _find(prefix)
        self._program = f"{_built(_compiler(), *headers, self.library).name}/capture"
        self._backends = _folder_of(self.library, [".", "../bin"], "libggml-cpu*") or self.library
        self._model = model

    def tokenize(self, text: str, folder: Path) -> list[int]:
        """With the special tokens that the file asks for."""
        (folder / "prompt").write_text(text, "utf-8", newline="")
        return [int(each) for each in self._call("tokenize", folder / "prompt").split()]

    def reads_window(self, key: str) -> bool:
        """Whether llama.cpp would use a sliding window for this file, if the file had `key`."""
        return int(self._call("window", key)) > 0

    def capture(
        self, folder: Path, tokens: list[int], prompt: int, flash: str, is_small: bool
    ) -> None:
        """Runs the first `prompt` tokens at once, and the others one by one."""
        threads = torch.get_num_threads()
        self._call("run", folder, FLASH[flash], threads, int(is_small), "", prompt, *tokens)

    def capture_narrow(self, folder: Path, key: str) -> None:
        """Runs two tokens with the sliding window under `key` set to 1."""
        self._call("run", folder, FLASH["auto"], torch.get_num_threads(), 0, key, 2, 0, 0)

    def _call(self, command: str, *arguments: object) -> str:
        words = map(str, (self._program, command, self._model, self._backends, *arguments))
        settings = os.environ | {"GGML_NO_BACKTRACE": "1"}
        done = subprocess.run(
            list(words), capture_output=True, text=True, errors="replace", env=settings
        )
        if done.returncode == 0:
            return done.stdout
        lines = done.stderr.strip().splitlines() or ["no message"]
        if done.returncode == _REFUSED:
            reason = next((line for line in lines if "error" in line), lines[0])
            raise RefusedError(
                f"llama.cpp does not load the file ({reason}); "
                "mend that in the converter, or try a newer llama.cpp"
            )
        how = signal.strsignal(-done.returncode) if done.returncode < 0 else None
        raise CannotCheckError(
            f"the llama.cpp in {self.library.parent} crashed "
            f"({how or f'exit status {done.returncode}'}: {lines[-1]}); "
            "see whether its llama-cli runs the file, or give --llama-cpp another build"
        )
