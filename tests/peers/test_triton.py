"""The interpreter accepts more than the compiler does, so the kernels are also compiled, which needs no GPU."""

import pytest

pytestmark = pytest.mark.peer


@pytest.mark.parametrize("name", ["forward_project_rays", "back_project_rays"])
def test_the_kernels_compile_for_an_h100(name, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    import triton
    from triton.backends.compiler import GPUTarget

    from petlift.operators import joseph_triton

    kernel = getattr(joseph_triton, name)
    constants = {
        key: value
        for key, value in {"LANE_COUNT": 128, "STEP_COUNT": joseph_triton.STEPS_PER_PROGRAM}.items()
        if key in kernel.arg_names
    }
    types = {
        key: "constexpr" if key in constants else "*fp32" if index < 4 else "i32"
        for index, key in enumerate(kernel.arg_names)
    }
    compiled_kernel = triton.compile(
        triton.compiler.ASTSource(kernel, types, constants), target=GPUTarget("cuda", 90, 32)
    )
    assert ".target sm_90" in compiled_kernel.asm["ptx"]
    assert compiled_kernel.asm["cubin"]
