import numpy as np
import pytest

from gemmcheck.formats import decoding
from gemmcheck.formats.catalog import FORMATS

LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: x.mT,
    "ragged columns": lambda x: x.mT[:, 3:-2, 1:],
    "few columns": lambda x: x.mT[:, :7],
    "backward columns": lambda x: x.mT[:, :, ::-1],
    "strided": lambda x: x[:, ::-2, ::3],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", [name for name, format in FORMATS.items() if format.bits <= 16])
@pytest.mark.parametrize("finite", [True, False])
def test_every_code_in_every_layout_decodes_as_its_dtype_casts(monkeypatch, name, layout, finite):
    dtype = FORMATS[name].dtype
    codes = np.random.default_rng(0).permutation(2 ** FORMATS[name].bits).astype(f"u{dtype.itemsize}")
    with np.errstate(invalid="ignore"):
        if finite:  # a line that holds an infinity or NaN takes another way
            codes = codes[np.isfinite(codes.view(dtype).astype(float))]
        values = LAYOUTS[layout](np.resize(codes, (2, 531, 67)).view(dtype))
        expected = values.astype(float)
    monkeypatch.setattr(decoding, "_LEAST_FOR_VECTORS", 0)
    decoded = decoding.decode(values)
    np.testing.assert_array_equal(decoded, expected)
    assert np.array_equal(np.signbit(decoded), np.signbit(expected))
