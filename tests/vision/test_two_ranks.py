import pytest

from tests.kit.ranks import on_two_ranks


@pytest.mark.slow
def test_a_rank_without_images_keeps_in_step_packed_or_not(model_of, tmp_path):
    lines = on_two_ranks("tests.vision.two_ranks", [*map(model_of, ("idefics3", "qwen2_5_vl"))], tmp_path)
    errors = [float(error) for line in lines if line.startswith("errors") for error in line.split()[1:]]
    assert len(errors) == 4 and max(errors) < 1e-4
