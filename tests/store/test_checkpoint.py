import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rlsys.core.data import Parameters, is_tensor, plain_copy
from rlsys.store.checkpoint import Checkpoint, state_from_bytes, state_to_bytes

POLICY = Parameters(np.ones(2, np.float32), np.zeros((3, 0)))
DTYPES = st.sampled_from([np.dtype(kind) for kind in np.typecodes["AllInteger"] + "?efd"])
ARRAYS = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
LEAVES = st.one_of(
    *(
        st.none(),
        st.booleans(),
        st.integers(),
        st.floats(),
        st.text(),
        st.binary(),
        st.just(POLICY),
    ),
    *(ARRAYS, ARRAYS.map(np.transpose), DTYPES.flatmap(arrays.from_dtype)),
)
TREES = st.recursive(
    LEAVES,
    lambda parts: st.one_of(
        st.lists(parts, max_size=3),
        st.lists(parts, max_size=3).map(tuple),
        st.dictionaries(st.text() | st.integers(), parts, max_size=3),
    ),
    max_leaves=8,
)


def stored(tree):
    return state_from_bytes(state_to_bytes(Checkpoint(POLICY, plain_copy(tree), {}))).learned


def outline(tree):
    if isinstance(tree, dict):
        return [(key, outline(part)) for key, part in tree.items()]
    if isinstance(tree, list | tuple):
        return type(tree), [outline(part) for part in tree]
    if isinstance(tree, np.ndarray | np.generic):
        return np.isscalar(tree), tree.dtype, tree.shape, tree.tobytes()
    return (tree.dtype, tree.tolist()) if is_tensor(tree) else repr(tree)


@given(TREES)
def test_any_plain_state_comes_back_with_its_types_order_and_bits(tree):
    assert outline(stored(tree)) == outline(tree)


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool", "bfloat16"])
def test_tensors_come_back_as_tensors(dtype):
    import torch

    kind = getattr(torch, dtype)
    tree = {0: torch.tensor(1.5).to(kind), "w": torch.arange(6).reshape(2, 3).T.to(kind)}
    assert outline(stored(tree)) == outline(tree)
