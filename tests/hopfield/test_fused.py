import subprocess
import sys

import pytest
from tiny import ROOT

triton = pytest.importorskip("triton")


def test_the_gpu_script_passes_under_the_interpreter_without_the_store_libraries():
    code = (
        "import runpy, sys; sys.modules.update(faiss=None, lance=None, lancedb=None, numba=None);"
        "sys.argv[1:] = ['--tiny']; runpy.run_path('gpu.py', run_name='__main__')"
    )
    run = subprocess.run([sys.executable, "-c", code], cwd=ROOT / "benchmarks", capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    assert run.stdout.count(b"passed:") == 2


@pytest.mark.parametrize("name", ["_match", "_weigh", "_read_out"])
def test_the_kernels_compile_for_a_hopper_gpu(name):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from hfystore.hopfield import fused

    kernel = getattr(fused, name)
    fixed = {"SOFTMAX": False, "PRECISION": "tf32x3"}
    kinds = {"starts": "*i64", "lengths": "*i64", "scale": "fp32", "power": "fp32"}
    kinds |= dict.fromkeys(["dim", "count", "length"], "i32") | dict.fromkeys(fixed, "constexpr")
    signature = {argument: kinds.get(argument, "*fp32") for argument in kernel.arg_names}
    source = ASTSource(kernel, signature, {k: v for k, v in fixed.items() if k in signature})
    assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]
