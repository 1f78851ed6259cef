import pytest

import survstat as ss

SHAPES = {
    "colon": (1858, 16),
    "gbsg": (686, 11),
    "heart": (172, 8),
    "kidney": (76, 7),
    "leukemia": (23, 3),
    "lung": (228, 10),
    "mgus2": (1384, 5),
    "mgus_states": (1499, 7),
    "rotterdam": (2982, 15),
    "tobin": (20, 3),
    "veteran": (137, 8),
    "visits": (300, 4),
}


def test_names():
    assert ss.datasets.names() == list(SHAPES)
    with pytest.raises(ss.InputError, match=r"lungs.*lung"):
        ss.datasets.load("lungs")


@pytest.mark.parametrize("name", SHAPES)
def test_every_column_is_described_with_its_licence(name):
    data, text = ss.datasets.load(name), ss.datasets.describe(name)
    assert data.shape == SHAPES[name]
    assert all(f"`{column}`" in text for column in data) and ("LGPL" in text or "MIT" in text)
