import pytest
import torch

from unimove_dist.parallel.world import has_bf16


@pytest.fixture(scope="session", autouse=True)
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture(autouse=True)
def skip_bf16_where_there_is_none(request):
    values = getattr(getattr(request.node, "callspec", None), "params", {}).values()
    needs_bf16 = "bf16" in values or torch.bfloat16 in values or request.node.get_closest_marker("bf16")
    if needs_bf16 and not has_bf16(torch.device("cuda")):
        pytest.skip("this GPU has no bf16")
