import pytest

from kregbayes.datasets.camera import Camera
from kregbayes.datasets.toy import Toy
from kregbayes.errors import InputError


def test_test_split_depends_only_on_the_seed():
    digests = Toy().load(0).digests
    assert len(set(digests.values())) == 3
    assert Toy(train_size=50).load(0, train=False).digests == {"test": digests["test"]}
    assert Toy().load(1).digests["test"] != digests["test"]


@pytest.mark.parametrize("size", [0, 2.5, 10**9])
def test_invalid_train_size_is_rejected(size):
    with pytest.raises(InputError, match="train_size"):
        Camera(train_size=size)
